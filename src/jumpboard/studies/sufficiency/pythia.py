"""A Pythia checkpoint, pretrained further in stages. One copy grows before each stage but the first."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from jumpboard.growth import grow
from jumpboard.lab.examples import Examples
from jumpboard.lab.recipe import Recipe
from jumpboard.lab.seeding import seeded
from jumpboard.lab.workspace import Workspace
from jumpboard.runs.spec import Spec
from jumpboard.studies.sufficiency.depth import diagnose
from jumpboard.studies.sufficiency.texts import MADE_UP, WIKITEXT, TextData, pretrain, transformers

REVISION = 3
CHECKPOINT = "EleutherAI/pythia-14m"


@dataclass(frozen=True)
class Pythia:
    """`checkpoint` is a Hugging Face name, or "made-up" for a tiny untrained model of the same design."""

    checkpoint: str
    stages: int
    layers_a_stage: int

    def load(self) -> tuple[nn.Module, Any]:
        library = transformers()
        if self.checkpoint == MADE_UP:
            sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2}
            config = library.GPTNeoXConfig(vocab_size=256, num_attention_heads=2, use_cache=False, **sizes)
            with seeded(0):
                return library.GPTNeoXForCausalLM(config), None
        model = library.GPTNeoXForCausalLM.from_pretrained(self.checkpoint, dtype=torch.float32)
        model.config.use_cache = False
        return model, library.AutoTokenizer.from_pretrained(self.checkpoint)


# The model, the text, the steps in a stage, the batch size, and the number of seeds.
PLANS = {
    "full": (Pythia(CHECKPOINT, 4, 2), TextData(WIKITEXT, 128, 512), 60, 8, 3),
    "short": (Pythia(CHECKPOINT, 3, 3), TextData(WIKITEXT, 32, 64), 12, 6, 3),
    "toy": (Pythia(MADE_UP, 2, 1), TextData(MADE_UP, 16, 16), 2, 4, 1),
}


def runs(size: str) -> list[Spec]:
    model, data, steps, batch, seeds = PLANS[size]
    recipe = Recipe(steps=steps, batch_size=batch, optimiser="adam", learning_rate=1e-4, clip=1.0)
    return [Spec("pythia", REVISION, model, data, recipe, seed) for seed in range(seeds)]


def deepened(model: Any, count: int, text: Examples, seed: int) -> nn.Module:
    """`count` more layers, evenly spaced. The last goes in first, since growth renumbers later sites."""
    depth = len(model.gpt_neox.layers)
    for share in range(count, 0, -1):
        model = grow(model, f"gpt_neox.layers.{share * depth // count - 1}", text[:2].batches(), seed=seed)
    return model


def measure(spec: Spec, workspace: Workspace) -> list[dict[str, Any]]:
    model, tokenizer = spec.model.load()
    text, held_out = spec.data.load(tokenizer, workspace)
    text = text.shuffled(spec.seed)
    share = spec.recipe.steps * spec.recipe.batch_size  # each stage reads new windows, once
    models: dict[str, Any] = {"never grown": model.to(workspace.device)}
    rows = []
    for stage in range(spec.model.stages):
        train = text[stage * share : (stage + 1) * share]
        if stage:
            models["grown"] = deepened(models["grown"], spec.model.layers_a_stage, train, spec.seed)
        models = {arm: pretrain(m, train, spec.recipe, spec.seed, workspace) for arm, m in models.items()}
        facts = {arm: diagnose(m, held_out, 8, workspace, seed=spec.seed) for arm, m in models.items()}
        if not stage:  # the two arms share their first stage
            models["grown"], facts["grown"] = models["never grown"], facts["never grown"]
        rows += [
            {"family": "Pythia", "arm": arm, "stage": stage, "depth": len(m.gpt_neox.layers), **facts[arm]}
            for arm, m in models.items()
        ]
    return rows
