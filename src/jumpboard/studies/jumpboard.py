"""Does one more block lower a trained ResNet's test loss, and by more than the controls do?

This repeats the controls of the study `published` on a GPU, with several trained networks, at the site that
the probe prefers, and with the whole network trained on.

Three quarters of the held-out images form the fresh sample: it chooses the site, the direction and the step,
and everything after the jump trains on it. The last quarter fits temperatures. The test set chooses nothing.
"""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd
from torch import Tensor, nn

from jumpboard.growth import added_blocks, bias_block, fallback, jump, probe
from jumpboard.lab.evaluation import Evaluation, evaluate
from jumpboard.lab.examples import Examples
from jumpboard.lab.loop import Job
from jumpboard.lab.recipe import Recipe
from jumpboard.lab.resnet import ResNet
from jumpboard.lab.trainer import train_many
from jumpboard.lab.workspace import Workspace
from jumpboard.runs.checkpoints import trained
from jumpboard.runs.spec import Spec
from jumpboard.runs.store import Record
from jumpboard.studies.standard import reference, standard

REVISION, REFERENCE_REVISION = 3, 2
BATCH = 125
TRAINING_ON = {
    "full": Recipe(epochs=5, learning_rate=0.01, weight_decay=5e-4, augment=True),
    "short": Recipe(epochs=2, batch_size=64, learning_rate=0.01, weight_decay=5e-4),
    "toy": Recipe(steps=2, batch_size=32, learning_rate=0.01, weight_decay=5e-4, augment=True),
}
Row = dict[str, Any]


@dataclass(frozen=True)
class Stages:
    """How the old model is trained, and how training goes on after the jump."""

    old: Recipe
    new: Recipe


def runs(size: str) -> list[Spec]:
    model, seeds = (ResNet(8, 4), 2) if size == "toy" else (ResNet(20), 3)
    specs = []
    for seed in range(seeds):
        old = standard("growth", REVISION, size, model, seed)
        specs.append(replace(old, recipe=Stages(old.recipe, TRAINING_ON[size])))
        if size == "full":
            specs.append(reference("reference", REFERENCE_REVISION, seed))
    if size == "toy":
        specs.append(standard("reference", REFERENCE_REVISION, size, model, seed=0))
    return specs


def checkpoints(spec: Spec) -> list[Spec]:
    return [replace(spec, recipe=spec.recipe.old) if spec.kind == "growth" else spec]


def measure(spec: Spec, workspace: Workspace) -> dict[str, Any]:
    old, data = trained(checkpoints(spec)[0], workspace).model, spec.data.load(workspace)
    if spec.kind == "reference":
        test = evaluate(old, data.test, workspace=workspace)
        return {"reference": [{"loss": test.loss, "error": test.error}]}

    fresh, calibration = data.held_out.split(3 * len(data.held_out) // 4)
    batches = fresh.batches(BATCH)
    sites = probe(old, batches, seed=spec.seed).table
    site = str(sites["gain"].idxmax())
    workspace.check_time()
    jumped = jump(old, site, batches, seed=spec.seed)
    workspace.check_time()
    models = {"old": old, "bias only": jump(old, site, batches, block=bias_block), "jumpboard": jumped}
    continued, selections = _train_on(old, jumped, fresh, spec, workspace)
    arms = _compare(models | continued, calibration, data.test, workspace)
    return {
        "site": sites.assign(chosen=sites.index == site).reset_index().to_dict("records"),
        "arm": [row | selections.get(row["arm"], {}) for row in arms],
    }


def table(records: Sequence[Record]) -> pd.DataFrame:
    """`part` says what a row is: a probed `site`, an `arm` or the `reference` model."""
    return pd.DataFrame(
        {"seed": record.spec["seed"], "part": part, **row}
        for record in records
        for part, rows in record.measurements.items()
        for row in rows
    )


def _train_on(
    old: nn.Module, jumped: nn.Module, fresh: Examples, spec: Spec, workspace: Workspace
) -> tuple[dict[str, nn.Module], dict[str, Row]]:
    """The same updates on the same batches for each arm, and then fallback to the model it started from."""
    block_only = copy.deepcopy(jumped).requires_grad_(False)
    (block,) = added_blocks(block_only).values()
    block.requires_grad_(True)
    starts = {"block trained": block_only, "all trained": jumped, "more training": old}
    results = train_many(
        [Job(model, fresh, spec.recipe.new, spec.seed) for model in starts.values()], workspace
    )
    models, selections = {}, {}
    for (arm, start), result in zip(starts.items(), results, strict=True):
        workspace.check_time()
        models[arm], delta_erm = fallback(result.model, start, fresh.batches(BATCH))
        selections[arm] = {"delta_erm": delta_erm, "fell_back": models[arm] is start}
    return models, selections


def _compare(
    models: dict[str, nn.Module], calibration: Examples, test: Examples, workspace: Workspace
) -> list[Row]:
    """Each arm's gain over the old model, and after a refit its lead over more training, on the test set."""
    raw: dict[str, Evaluation] = {}
    refit: dict[str, Evaluation] = {}
    temperatures = {}
    for arm, model in models.items():
        temperatures[arm] = evaluate(model, calibration, workspace=workspace).best_temperature()
        raw[arm] = evaluate(model, test, workspace=workspace)
        refit[arm] = raw[arm].at_temperature(temperatures[arm])
        if arm == "old":
            raw["temperature"] = refit["temperature"] = refit["old"]
            temperatures["temperature"] = temperatures["old"]
    return [
        {
            "arm": arm,
            "temperature": temperatures[arm],
            "loss": raw[arm].loss,
            "refit_loss": refit[arm].loss,
            "error": raw[arm].error,
            **_paired("gain", raw["old"].losses - raw[arm].losses),
            **_paired("refit_gain", refit["old"].losses - refit[arm].losses),
            **_paired("error_gain", raw["old"].errors - raw[arm].errors),
            **_paired("lead", refit["more training"].losses - refit[arm].losses),
        }
        for arm in raw
    ]


def _paired(name: str, differences: Tensor) -> Row:
    """The mean of one difference a test image, and its standard error."""
    return {name: differences.mean().item(), f"{name}_se": differences.std().item() / len(differences) ** 0.5}
