import copy
import io
import math
import pickle

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn, optim

import jumpboard as jb
from jumpboard.growth import extend_optimizer, fallback
from jumpboard.growth.blocks import RunBlock
from jumpboard.growth.jumping import line_search
from jumpboard.growth.plumbing.losses import mean_loss
from tests.growth.helpers import Net, batched, built, cross_entropy, examples

X, Y = examples()
DATA = batched(X, Y)


class LoopsOverChildren(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.first, self.second = nn.Linear(width, width), nn.Linear(width, width)

    def forward(self, z):
        for layer in self.children():
            z = layer(z).tanh()
        return z


def sequential(width):
    return nn.Sequential(nn.Linear(width, width), nn.Tanh())


@pytest.fixture(
    params=[{}, {"block": sequential}, {"block": LoopsOverChildren}], ids=["own", "sequential", "loop"]
)
def model(request):
    return built(Net, **request.param).double()


def test_growth_keeps_the_function_the_names_and_the_original(model):
    keys = set(model.state_dict())
    grown = jb.grow(model, "blocks.0", DATA)
    assert torch.equal(grown(X.double()), model(X.double()))
    assert keys == set(model.state_dict()) < set(grown.state_dict())
    assert not jb.added_blocks(model)
    assert list(jb.probe(grown, DATA).table.index) == ["blocks.0", "blocks.1"]


def test_a_small_step_gains_the_step_times_the_plug_in_signal_even_at_a_grown_site(model):
    for _ in range(2):
        slope = jb.probe(model, DATA).table.plug_in["blocks.0"]
        jumped = jb.jump(model, "blocks.0", DATA, step=1e-6)
        assert (mean_loss(model, DATA) - mean_loss(jumped, DATA)) / 1e-6 == pytest.approx(slope, 1e-4)
        model = jb.jump(model, "blocks.0", DATA, step=0.5)


def test_a_grown_model_can_be_copied_saved_and_loaded(model):
    jumped = jb.jump(jb.jump(model, "blocks.0", DATA, step=1), "blocks.0", DATA, step=1)
    expected = jumped(X.double())
    file = io.BytesIO()
    torch.save(jumped, file)
    file.seek(0)
    regrown = jb.grow(jb.grow(model, "blocks.0", DATA, seed=5), "blocks.0", DATA, seed=5)
    regrown.load_state_dict(jumped.state_dict())
    copies = [copy.deepcopy(jumped), torch.load(file, weights_only=False), regrown]
    for block in jb.added_blocks(jumped).values():
        nn.init.zeros_(block.project.weight)
    assert all(torch.equal(other(X.double()), expected) for other in copies)
    assert not torch.equal(jumped(X.double()), expected)


def test_the_stored_format():
    grown = jb.grow(built(Net), "blocks.1", DATA)
    new = {key: tuple(value.shape) for key, value in grown.state_dict().items() if "grown" in key}
    assert new == {
        "blocks.1.grown0.features.expand.weight": (8, 8),
        "blocks.1.grown0.features.expand.bias": (8,),
        "blocks.1.grown0.project.weight": (8, 8),
    }
    block = jb.added_blocks(grown)["blocks.1.grown0"]
    assert [f"{type(part).__module__}.{type(part).__name__}" for part in (block, block.features)] == [
        f"jumpboard.growth.blocks.{name}" for name in ("Block", "ReluFeatures")
    ]
    assert b"jumpboard.growth.plumbing.attachment\nblank_site" in pickle.dumps(grown, protocol=2)


def test_a_model_whose_block_hangs_on_a_hook_still_runs_and_grows():
    jumped, hooked = jb.jump(built(Net), "blocks.0", DATA, step=1), built(Net)
    hooked.blocks[0].grown0 = jumped.blocks[0].grown0
    hooked.blocks[0].register_forward_hook(RunBlock("grown0"))
    hooked = pickle.loads(pickle.dumps(hooked))
    assert torch.equal(hooked(X), jumped(X))
    assert torch.equal(*(jb.jump(model, "blocks.0", DATA, step=1)(X) for model in (hooked, jumped)))


def test_the_default_block_ignores_the_scale_of_its_input():
    (block,) = jb.added_blocks(jb.grow(built(Net), "blocks.1", DATA)).values()
    z = X[:, :4].repeat(1, 2)
    torch.testing.assert_close(block.psi(100 * z), block.psi(z), atol=1e-4, rtol=1e-4)


def test_line_search_comes_close_to_the_best_step_on_a_grid():
    model = built(Net)
    best = min(mean_loss(jb.jump(model, "blocks.0", DATA, step=1.4**k), DATA) for k in range(-4, 10))
    found = mean_loss(jb.jump(model, "blocks.0", iter(DATA)), DATA)
    assert found < best + 0.03 * (mean_loss(model, DATA) - best)


@given(st.floats(-5, 1), st.floats(-3, 3))
def test_line_search_finds_the_minimum_of_a_parabola(log_step, log_slope):
    slope, step = 10**log_slope, 10 ** (log_step - log_slope)
    found = line_search(lambda eta: 1 - slope * eta + slope * eta**2 / (2 * step), 1, slope)
    assert found == pytest.approx(step, 1e-4)


def test_line_search_stays_put_when_no_step_helps():
    assert line_search(lambda eta: math.inf, 1, 1) == line_search(lambda eta: 1 + eta, 1, 1) == 0


def test_fallback_keeps_the_lower_training_loss():
    grown, jumped = jb.grow(built(Net), "blocks.0", DATA), jb.jump(built(Net), "blocks.0", DATA)
    gap = (cross_entropy(grown(X), Y) - cross_entropy(jumped(X), Y)).mean().item()
    assert fallback(jumped, grown, iter(DATA)) == (jumped, pytest.approx(gap, 1e-4))
    assert fallback(grown, jumped, DATA) == (jumped, 0)
    nn.init.constant_(grown.head.weight, math.nan)
    assert fallback(grown, jumped, DATA) == (jumped, 0)


def test_refusals(monkeypatch):
    model = built(Net)
    for step in (-1, math.nan, "big"):
        with pytest.raises(ValueError, match="step must be"):
            jb.jump(model, "blocks.0", DATA, step=step)
    with pytest.raises(ValueError, match="no site shows a signal"):
        jb.grow(model, None, DATA)
    with pytest.raises(ValueError, match="inplace=True"):
        extend_optimizer(optim.SGD(model.parameters()), jb.grow(model, "blocks.0", DATA))
    monkeypatch.setattr("jumpboard.growth.plumbing.storing.STORED_BYTES", 1000)
    with pytest.raises(ValueError, match="read only once"):
        jb.jump(model, "blocks.0", iter(DATA))


def two_groups(model):
    return [
        {"params": [(n, p) for n, p in model.named_parameters() if p.ndim > 1], "weight_decay": 0.01},
        {"params": [(n, p) for n, p in model.named_parameters() if p.ndim == 1], "weight_decay": 0.0},
    ]


@pytest.mark.parametrize("kind", [optim.AdamW, optim.Adagrad, optim.RMSprop])
def test_growth_in_the_middle_of_training(kind):
    model = built(Net)
    optimizer = kind(two_groups(model))
    scheduler = optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=20, cycle_momentum=False)

    def train(steps):
        for _ in range(steps):
            optimizer.zero_grad()
            cross_entropy(model(X), Y).mean().backward()
            optimizer.step()
            scheduler.step()

    train(5)
    assert jb.grow(model, "blocks.0", DATA, inplace=True) is model
    extend_optimizer(optimizer, model)
    extend_optimizer(optimizer, model)
    block = model.blocks[0].grown0
    born = copy.deepcopy(block)
    train(14)
    assert block.training
    assert all(not torch.equal(*pair) for pair in zip(block.parameters(), born.parameters(), strict=True))
    assert [optimizer.state[p]["step"] for p in (model.head.weight, block.project.weight)] == [19, 14]
    assert scheduler.get_last_lr()[0] < 1e-3
    for group, fresh in zip(optimizer.param_groups, kind(two_groups(model)).param_groups, strict=True):
        assert list(map(id, group["params"])) == list(map(id, fresh["params"]))
        assert group["param_names"] == fresh["param_names"]
