import copy
import pickle
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import jumpboard as jb
from tests.growth.helpers import Net, Residual, built, examples

X, Y = examples(6)
IDS = torch.randint(3, 50, (4, 7), generator=torch.Generator().manual_seed(0))
IMAGES = examples(3, (3, 32, 32))[0]


def first(output):
    return getattr(output, "logits", output)


def check(build, x, old, new, **options):
    """The deeper model is what `build(new)` makes; and from the identity, its new blocks learn."""
    model = built(build, old).eval()
    weights, state = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    deeper = jb.deepen(model, [x], **options)
    assert torch.equal(state, torch.get_rng_state()) and type(deeper) is type(model)
    torch.testing.assert_close(model.state_dict(), weights, rtol=0, atol=0)
    assert not any(type(part).__module__.startswith("jumpboard") for part in deeper.modules())
    assert torch.allclose(first(deeper(x)), first(model(x)), atol=1e-5) == (options.get("start") != "copy")
    blocks = jb.added_blocks(deeper).values()
    first(deeper(x)).square().sum().backward()
    assert len(blocks) == options.get("blocks", 1)
    assert all(any(p.grad is not None and p.grad.any() for p in block.parameters()) for block in blocks)
    torch.optim.Adam([p for block in blocks for p in block.parameters()], 0.02).step()
    rebuilt = build(new).eval()
    rebuilt.load_state_dict(deeper.state_dict())
    torch.testing.assert_close(first(rebuilt(x)), first(deeper(x)))
    return deeper


def in_a_list(depth):
    return Net(depth=depth)


def in_a_sequence(depth):
    return nn.Sequential(
        nn.Linear(5, 8), nn.ReLU(), *(Residual(8, nn.BatchNorm1d(8)) for _ in range(depth)), nn.Linear(8, 3)
    )


def added_by_the_parent(depth):
    return Net(
        depth=depth, block=lambda width: nn.Linear(width, width), run=lambda layer, z: z + layer(z.tanh())
    )


def in_pairs(depth):
    def run(pair, z):
        z = z + pair[0](z)
        return z + pair[1](z.relu())

    return Net(
        depth=depth, block=lambda width: nn.ModuleList(nn.Linear(width, width) for _ in range(2)), run=run
    )


def encoder(depth, norm_first=True):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, norm_first=norm_first)
    stack = nn.TransformerEncoder(layer, depth, enable_nested_tensor=False)
    return nn.Sequential(nn.Linear(5, 16), nn.Unflatten(1, (2, 8)), stack, nn.Flatten(), nn.Linear(16, 3))


class Counted(Net):
    """It loops over a number, tells each block its place, and shares one layer among them."""

    def __init__(self, depth):
        super().__init__(depth=depth)
        self.config, shared = SimpleNamespace(n_layer=depth, block_size=depth), nn.Linear(8, 8)
        for at, block in enumerate(self.blocks):
            block.layer_idx, block.branch[0] = at, shared

    def forward(self, x):
        z = self.embed(x)
        for at in range(self.config.n_layer):
            assert self.blocks[at].layer_idx == at
            z = self.blocks[at](z)
        return self.head(z)


@pytest.mark.parametrize("start", ["identity", "copy"])
@pytest.mark.parametrize("build", [in_a_list, in_a_sequence, added_by_the_parent, in_pairs, encoder, Counted])
def test_hand_written_models(build, start):
    check(build, X, 2, 5, blocks=3, start=start)
    if build is not Counted:  # one block cannot show what blocks share
        check(build, X, 1, 2, start=start)


@given(st.integers(1, 5), st.integers(1, 6))
def test_copies_are_spread_evenly_up_to_the_top(depth, blocks):
    model = built(Net, depth=depth)
    deeper = jb.deepen(model, [X], blocks, start="copy")
    counts = [
        sum(torch.equal(new.branch[0].weight, old.branch[0].weight) for new in deeper.blocks)
        for old in model.blocks
    ]
    assert sum(counts) == depth + blocks and max(counts) - min(counts) <= 1 and counts[-1] > 1


def test_seeds_modes_and_frozen_weights():
    model = built(in_a_sequence, 2).requires_grad_(False)
    one, again, other = (jb.deepen(model, [X], after="2", seed=seed) for seed in (0, 0, 1))
    assert torch.equal(one[3].branch[0].weight, again[3].branch[0].weight)
    assert not torch.equal(one[3].branch[0].weight, other[3].branch[0].weight)
    assert {name[0] for name, p in one.named_parameters() if p.requires_grad} == {"3"}
    assert all(part.training for part in one.modules()) and b"jumpboard.growth" not in pickle.dumps(one)


@pytest.mark.parametrize(
    ("after", "layers"), [("layer2.1", [1, 3, 1, 1]), ("layer2.0", [1, 3, 1, 1]), ("layer1.0", [2, 2, 1, 1])]
)
def test_a_torchvision_stage(after, layers):
    from torchvision.models.resnet import BasicBlock, ResNet

    check(lambda counts: ResNet(BasicBlock, counts, 3), IMAGES, [1, 2, 1, 1], layers, after=after)


def test_timm():
    timm = pytest.importorskip("timm")
    small = {"img_size": 32, "embed_dim": 16, "num_heads": 2, "num_classes": 3, "init_values": 0.1}
    check(
        lambda depth: timm.create_model("vit_tiny_patch16_224", depth=depth, drop_path_rate=0.1, **small),
        IMAGES,
        2,
        4,
        blocks=2,
    )
    check(
        lambda depths: timm.models.ConvNeXt(depths=depths, dims=(8, 8, 16, 16), ls_init_value=0.5),
        IMAGES,
        (1, 1, 3, 1),
        (1, 1, 4, 1),
    )
    swin = timm.models.SwinTransformer(img_size=32, window_size=2, embed_dim=8, depths=(3,), num_heads=(2,))
    with pytest.raises(ValueError, match="shift_size depends on its position"):
        jb.deepen(swin, [IMAGES])


@pytest.mark.parametrize(
    ("kind", "task", "start"),
    [
        ("gpt2", "CausalLM", "identity"),
        ("gemma2", "CausalLM", "identity"),
        ("llama", "CausalLM", "copy"),
        ("mixtral", "CausalLM", "identity"),
        ("bert", "SequenceClassification", "copy"),
    ],
)
def test_hugging_face(kind, task, start, tmp_path):
    transformers = pytest.importorskip("transformers")
    sizes = {
        "hidden_size": 16,
        "num_attention_heads": 2,
        "num_key_value_heads": 2,
        "head_dim": 8,
        "intermediate_size": 16,
        "vocab_size": 50,
        "initializer_range": 0.2,
    }

    def build(depth):
        config = transformers.AutoConfig.for_model(
            kind,
            num_hidden_layers=depth,
            **sizes,
            **({"layer_types": ["full_attention"] * depth} if kind == "gemma2" else {}),
        )
        return getattr(transformers, f"AutoModelFor{task}").from_config(config)

    deeper = check(build, IDS, 2, 4, blocks=2, start=start)
    deeper.save_pretrained(tmp_path)
    torch.testing.assert_close(type(deeper).from_pretrained(tmp_path)(IDS).logits, deeper(IDS).logits)
    if task == "CausalLM":
        cached, fresh = (
            deeper.generate(IDS, max_new_tokens=3, do_sample=False, use_cache=on) for on in (True, False)
        )
        assert torch.equal(cached, fresh)


class Zipped(Net):
    def forward(self, x):
        z = self.embed(x)
        for block, scale in zip(self.blocks, (1, 1), strict=False):
            z = scale * block(z)
        return self.head(z)


class Rectified(Residual):
    def forward(self, z):
        return z + self.branch(z).relu()


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (nn.Sequential(nn.Linear(5, 5), nn.ReLU(), nn.Linear(5, 3)), {}, "no ModuleList.*grow"),
        (encoder(2, norm_first=False), {}, 'post-norm.*start="copy".*grow'),
        (Net(block=Rectified), {}, "no gradient.*grow"),
        (Zipped(), {"start": "copy"}, "would not run every block"),
        (Zipped(), {"start": "copy", "after": "blocks.0"}, "would not run every block"),
        (nn.Sequential(Residual(5), nn.ReLU(), Residual(5), nn.ReLU()), {}, "take turns"),
        (Net(), {"after": "embed"}, "may name blocks.0, blocks.1"),
        (Net(), {"after": "block.0"}, "nearest names"),
        (Net(), {"blocks": 0}, "from 1 to"),
        (Net(), {"blocks": 10**9}, "from 1 to"),
        (Net(), {"start": "zero"}, '"identity" or "copy"'),
    ],
)
def test_where_it_cannot_work_it_says_why(model, options, message):
    with pytest.raises(ValueError, match=message):
        jb.deepen(model, [X], **options)
