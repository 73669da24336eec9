"""The largest raw norm and signal of small GPT-2 models that read bytes, against their depth."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd
from torch import nn

from jumpboard.lab.recipe import Recipe
from jumpboard.lab.seeding import seeded
from jumpboard.lab.workspace import Workspace
from jumpboard.runs.spec import Spec
from jumpboard.studies.sufficiency.depth import diagnose
from jumpboard.studies.sufficiency.texts import MADE_UP, WIKITEXT, TextData, pretrain, transformers

REVISION = 3


@dataclass(frozen=True)
class SmallGPT2:
    depth: int
    width: int

    def build(self, length: int, seed: int) -> nn.Module:
        library = transformers()
        config = library.GPT2Config(
            vocab_size=256,
            n_positions=length,
            n_embd=self.width,
            n_layer=self.depth,
            n_head=max(1, self.width // 32),
            activation_function="gelu",
            resid_pdrop=0.0,
            embd_pdrop=0.0,
            attn_pdrop=0.0,
            bos_token_id=0,
            eos_token_id=0,
            use_cache=False,
        )
        with seeded(seed):
            return library.GPT2LMHeadModel(config)


# The depths, the width, the text, the steps, the batch size, the learning rate, and the number of seeds.
PLANS = {
    "full": ((1, 2, 4, 8, 12), 128, TextData(WIKITEXT, 128, 2000), 800, 64, 0.003, 2),
    "short": ((1, 2, 4, 6), 32, TextData(WIKITEXT, 32, 500), 300, 16, 0.003, 3),
    "toy": ((2,), 8, TextData(MADE_UP, 16, 16), 2, 8, 0.01, 1),
}


def runs(size: str) -> list[Spec]:
    depths, width, data, steps, batch, rate, seeds = PLANS[size]
    recipe = Recipe(steps=steps, batch_size=batch, optimiser="adam", learning_rate=rate, clip=1.0)
    models = [SmallGPT2(depth, width) for depth in depths]
    return [Spec("gpt2", REVISION, model, data, recipe, seed) for seed in range(seeds) for model in models]


def measure(spec: Spec, workspace: Workspace) -> list[dict[str, Any]]:
    train, held_out = spec.data.load(None, workspace)
    model = pretrain(spec.model.build(spec.data.length, spec.seed), train, spec.recipe, spec.seed, workspace)
    facts = diagnose(model, held_out, 100, workspace, seed=spec.seed)
    return [{"family": "GPT-2", "depth": spec.model.depth, "width": spec.model.width, **facts}]


def on_your_text(path: str | Path, size: str = "short") -> pd.DataFrame:
    """The first seed of this part of the study, on a text file of your own. Nothing is recorded."""
    if size not in PLANS:
        raise ValueError(f"There is no size {size!r}; choose from {', '.join(PLANS)}.")
    source = str(Path(path).expanduser().absolute())
    specs = [replace(spec, data=replace(spec.data, source=source)) for spec in runs(size) if spec.seed == 0]
    return pd.DataFrame(row for spec in specs for row in measure(spec, Workspace()))
