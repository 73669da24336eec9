"""The checkpoints and their data: whole for a GPU, and cut down for a CPU."""

import importlib
from collections import OrderedDict
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from jumpboard.growth.plumbing.labels import IGNORED
from jumpboard.lab.datasets import CLASSES, ImageData, Splits
from jumpboard.lab.examples import Examples
from jumpboard.lab.seeding import seeded
from jumpboard.lab.text import token_windows, wikitext
from jumpboard.lab.workspace import Workspace
from jumpboard.runs.spec import Spec

RESNET, PYTHIA, GPT2 = "timm/resnet18.a1_in1k", "EleutherAI/pythia-14m", "distilbert/distilgpt2"
STAND_IN = "stand-in"


@dataclass(frozen=True)
class Sample:
    """The numbers of examples in the three sets. `extent` is an image's side, or a window's length in tokens.

    With `vocabulary`, a language model predicts only that many of the commonest tokens, and its input
    embedding is frozen.
    """

    source: str
    extent: int
    train: int
    held_out: int
    test: int
    vocabulary: int | None = None

    @property
    def kind(self) -> str:
        return "vision" if self.source in CLASSES else "language"


def load(spec: Spec, workspace: Workspace) -> tuple[nn.Module, Splits]:
    """The model and its examples, on the workspace's device."""
    with seeded(spec.seed):  # for a new head
        return (_vision if spec.data.kind == "vision" else _language)(spec.model, spec.data, workspace)


def _library(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise ImportError(f'The pretrained models need {name}: pip install ".[models]"') from error


def _in_float32(module: nn.Module, inputs: Any, output: Tensor) -> Tensor:
    return output.float()


def has_fast_bfloat16(device: torch.device) -> bool:
    """A CPU without matrix units emulates it slowly, even with AVX-512."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(False)
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("amx_bf16"))


class MixedPrecision(nn.Sequential):
    """All the layers but the last run in bfloat16, where that is fast."""

    def forward(self, x: Tensor) -> Tensor:
        *body, head = self
        with torch.autocast(x.device.type, torch.bfloat16, has_fast_bfloat16(x.device), cache_enabled=False):
            for layer in body:
                x = layer(x)
        logits: Tensor = head(x.float())
        return logits


def _vision(name: str, sample: Sample, workspace: Workspace) -> tuple[nn.Module, Splits]:
    data = ImageData(sample.source, sample.train, sample.held_out, sample.test).load(workspace)
    create = _library("timm").create_model
    if name == STAND_IN:
        net = create("resnet18", num_classes=10, channels=(4, 4, 4, 4))
    else:
        net = create(name.removeprefix("timm/"), pretrained=True, num_classes=10)
    # Each branch ends in float32, and so the stream stays there: bfloat16 would round a new block away.
    for block in (*net.layer1, *net.layer2, *net.layer3, *net.layer4):
        block.bn2.register_forward_hook(_in_float32)
    net.to(workspace.device, memory_format=torch.channels_last)
    resize = nn.Upsample(sample.extent, mode="bilinear")
    return MixedPrecision(OrderedDict(resize=resize, **dict(net.named_children()))).eval(), data


def _language(name: str, sample: Sample, workspace: Workspace) -> tuple[nn.Module, Splits]:
    transformers = _library("transformers")
    if name == STAND_IN:
        sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 2, "num_attention_heads": 1}
        model = transformers.GPTNeoXForCausalLM(transformers.GPTNeoXConfig(vocab_size=256, **sizes))
        tokenizer, texts = None, [" ".join(str(n**power) for n in range(200)) for power in (2, 3)]
    else:
        model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        texts = [wikitext(split, workspace.cache) for split in ("valid", "test")]
    model.config.use_cache = False
    # Windows from all over a text are nearer to independent than neighbours are.
    pool, rest = (token_windows(text, tokenizer, sample.extent + 1).shuffled().x for text in texts)
    classes = torch.arange(model.config.vocab_size)
    if sample.vocabulary:
        classes = keep_commonest(model, pool, sample.vocabulary)
    parts = pool[: sample.train], *rest[: sample.held_out + sample.test].split([sample.held_out, sample.test])
    examples = (Examples(part[:, :-1], classes[part[:, 1:]]).to(workspace.device) for part in parts)
    return model.to(workspace.device).eval(), Splits(*examples)


def keep_commonest(model: Any, tokens: Tensor, count: int) -> Tensor:
    """Cut the model's head down to the `count` commonest tokens. Returns each token's class, or IGNORED."""
    head = model.get_output_embeddings()
    frequencies = torch.bincount(tokens.flatten(), minlength=head.out_features)
    kept = frequencies.argsort(descending=True, stable=True)[:count]
    classes = torch.full_like(frequencies, IGNORED)
    classes[kept] = torch.arange(count)
    head.weight, head.out_features = nn.Parameter(head.weight.detach()[kept]), count
    model.get_input_embeddings().requires_grad_(False)
    return classes
