"""Does one more block help a fine-tuned checkpoint, and can `trial` and `probe` be trusted to say so?

A run of the kind `vision` or `language` fine-tunes a checkpoint until that stops helping, and puts it through
`trial`. The kind `gains` sets what `probe` predicts for a checkpoint beside real gains, and `students` does
so for many small networks. The kind `errors` counts the verdicts of `trial` where the answer is known.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
import torch
from torch import nn

from jumpboard.growth import trial
from jumpboard.lab.datasets import Splits
from jumpboard.lab.workspace import Workspace
from jumpboard.runs.spec import Spec
from jumpboard.runs.store import Record
from jumpboard.studies.pretrained import errors, students
from jumpboard.studies.pretrained.gains import Comparison, site_gains
from jumpboard.studies.pretrained.models import GPT2, PYTHIA, RESNET, STAND_IN, Sample, load
from jumpboard.studies.pretrained.tuning import ROUND_SEEDS, Schedule, fine_tune, next_rate, one_round

REVISION = 3
TUNING_REVISION = 1  # of the fine-tuned weights in the cache


@dataclass(frozen=True)
class Trial:
    """The jump reads `jumped` training examples. Then each arm gets one more round, for each of `seeds`."""

    schedule: Schedule
    jumped: int
    seeds: int


@dataclass(frozen=True)
class Gains:
    """The `stage` is "early" or "fine-tuned"."""

    schedule: Schedule
    stage: str
    comparison: Comparison


STAGE_ENDS = tuple(f"layer{stage}.1" for stage in (1, 2, 3, 4))
WHOLE_TEXT = Sample("wikitext-2", 128, 1800, 512, 1024)
PLANS = {
    "full": [
        (
            RESNET,
            Sample("cifar10", 224, 45000, 5000, 10000),
            Trial(Schedule(1e-3, 128, 10, 350, augment=True), 5000, 5),
            Comparison(5000, 10000, 128, newton=True),
        ),
        *(
            (
                name,
                WHOLE_TEXT,
                Trial(Schedule(rate, 16, 2, 112), 512, 5),
                Comparison(512, 1024, 16, newton=True),
            )
            for name, rate in ((PYTHIA, 3e-4), (GPT2, 1e-4))
        ),
    ],
    "short": [
        (
            PYTHIA,
            Sample("wikitext-2", 32, 7168, 1024, 1024, vocabulary=2048),
            Trial(Schedule(3e-4, 16, 2, 32), 512, 3),
            Comparison(1024, 1024, 16, newton=True),
        ),
        (
            RESNET,
            Sample("cifar10", 96, 45000, 5000, 10000),
            Trial(Schedule(1e-3, 128, 4, 50, augment=True), 1024, 3),
            Comparison(5000, 5000, 128, STAGE_ENDS),
        ),
    ],
    "toy": [
        (
            STAND_IN,
            Sample("toy10", 32, 32, 16, 16),
            Trial(Schedule(1e-2, 16, 1, 1, augment=True), 16, 2),
            Comparison(16, 16, 16, STAGE_ENDS[2:]),
        ),
        (
            STAND_IN,
            Sample("made-up", 8, 32, 16, 16, vocabulary=8),
            Trial(Schedule(1e-2, 16, 1, 1), 16, 2),
            Comparison(16, 16, 16, newton=True),
        ),
    ],
}


def runs(size: str) -> list[Spec]:
    trials = [Spec(sample.kind, REVISION, name, sample, plan, 0) for name, sample, plan, _ in PLANS[size]]
    gains = [
        Spec("gains", REVISION, name, sample, Gains(plan.schedule, stage, comparison), 0)
        for name, sample, plan, comparison in PLANS[size]
        for stage in ("early", "fine-tuned")
    ]
    return sorted(trials + gains + errors.runs(size) + students.runs(size), key=lambda spec: spec.seed)


def device_for(spec: Spec, offered: torch.device) -> torch.device:
    """The simulations' models are too small to gain from a GPU."""
    return torch.device("cpu") if spec.kind in ("errors", "students") else offered


def measure(spec: Spec, workspace: Workspace) -> dict[str, Any]:
    if spec.kind == "errors":
        return {"verdict": errors.measure(spec, workspace)}
    if spec.kind == "students":
        return {"student": students.measure(spec, workspace)}
    return (_gains if spec.kind == "gains" else _trial)(spec, *load(spec, workspace), workspace)


def _fine_tuned(
    spec: Spec, checkpoint: nn.Module, data: Splits, workspace: Workspace
) -> tuple[nn.Module, list[dict[str, Any]]]:
    tuning = Spec(spec.data.kind, TUNING_REVISION, spec.model, spec.data, spec.recipe.schedule, spec.seed)
    path = workspace.cache / "checkpoints" / f"{tuning.kind}-{tuning.key}.pt"
    return fine_tune(checkpoint, data, tuning.recipe, workspace, path)


def _gains(spec: Spec, model: nn.Module, data: Splits, workspace: Workspace) -> dict[str, Any]:
    plan = spec.recipe
    if plan.stage == "fine-tuned":
        model, _ = _fine_tuned(spec, model, data, workspace)
    elif spec.data.kind == "vision":  # its new head knows nothing yet
        one_round(model, data.train, plan.schedule, plan.schedule.rate, ROUND_SEEDS, workspace)
    rows = site_gains(model, data.held_out, data.test, plan.comparison, workspace)
    return {"site": [{"stage": plan.stage, **row} for row in rows]}


def _trial(spec: Spec, checkpoint: nn.Module, data: Splits, workspace: Workspace) -> dict[str, Any]:
    plan, schedule = spec.recipe, spec.recipe.schedule
    old, rounds = _fine_tuned(spec, checkpoint, data, workspace)

    def fit(model: nn.Module, _: Any, seed: int) -> nn.Module:
        return one_round(model, data.train, schedule, next_rate(schedule, rounds), seed, workspace)

    # `fit` draws on all the training examples. The jump, which reads its batches many times, gets a few.
    parts = data.train[: plan.jumped], data.held_out, data.test
    outcome = trial(old, *(part.batches(schedule.batch_size) for part in parts), fit=fit, seeds=plan.seeds)
    lead = {name: getattr(outcome, name) for name in ("gain", "low", "high", "site", "advice")}
    return {
        "round": rounds,
        "arm": outcome.runs.rename(columns={"seed": "repeat"}).to_dict("records"),
        "lead": [lead | {"significant": outcome.report.best is not None}],
    }


def table(records: Sequence[Record]) -> pd.DataFrame:
    """`part` says what a row is.

    It is a `round` of fine-tuning, one model in an `arm` of the trial, the trial's `lead`, a probed `site` of
    a checkpoint, one of a `student`, or the `verdict` of one simulated trial.
    """
    return pd.DataFrame(
        {
            "kind": record.spec["kind"],
            "model": _name(record),
            "seed": record.spec["seed"],
            "part": part,
            **row,
        }
        for record in records
        for part, rows in record.measurements.items()
        for row in rows
    )


def _name(record: Record) -> str:
    model = record.spec["model"]
    return model.rpartition("/")[2] if isinstance(model, str) else f"MLP of depth {model['depth']}"
