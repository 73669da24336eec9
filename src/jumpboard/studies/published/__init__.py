"""The jumpboard on four fully trained CIFAR-10 ResNets, which Yerlan Idelbayev published in 2018."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from jumpboard.lab.datasets import ImageData
from jumpboard.lab.evaluation import evaluate
from jumpboard.lab.precision import exact_float32
from jumpboard.lab.published import REPORTED_ERRORS, PublishedResNet
from jumpboard.lab.recipe import Recipe
from jumpboard.lab.workspace import Workspace
from jumpboard.runs.spec import Spec
from jumpboard.runs.store import Record
from jumpboard.studies.published import controls, paper, sites
from jumpboard.studies.published.cutting import BATCH, Row, late_cut

ON_A_CPU = True
REVISION, SITES_REVISION = 1, 2
LENGTHS = (0.0003, 0.001, 0.003, 0.006, 0.01, 0.02, 0.04, 0.08)
NETWORKS = {
    "full": [PublishedResNet(depth) for depth in REPORTED_ERRORS],
    "toy": [PublishedResNet(depth, stand_in=True) for depth in (8, 14)],
}
DATA = {"full": ImageData("cifar10", train=10_000), "toy": ImageData("toy10", train=50, test=100)}
PLANS = {
    "full": paper.Plan((4, 16, 64, 256, 1024), 400, LENGTHS),
    "toy": paper.Plan((4, 16), 20, LENGTHS[::3]),
}
TRAINING_ON = {
    "full": Recipe(epochs=2, batch_size=50, optimiser="adam", learning_rate=2e-4),
    "toy": Recipe(steps=2, batch_size=20, optimiser="adam", learning_rate=2e-4),
}
THINNING = sites.Plan(direction=sites.Thinning(20, 0.1), gain=sites.Thinning(4, 0.04))
SPLITS = {"full": controls.FOLDS, "toy": 2}


def runs(size: str) -> list[Spec]:
    if size == "short":
        return []
    networks, test_only = NETWORKS[size], replace(DATA[size], train=1)
    specs = [Spec("error", REVISION, network, test_only, None, 0) for network in networks]
    specs += [Spec("paper", REVISION, network, DATA[size], PLANS[size], 0) for network in networks]
    specs += [Spec("sites", SITES_REVISION, network, test_only, THINNING, 0) for network in networks]
    for split in range(SPLITS[size]):
        specs += [Spec("controls", REVISION, net, test_only, TRAINING_ON[size], split) for net in networks]
        specs.append(Spec("newton", REVISION, networks[0], test_only, None, split))
    return specs


def measure(spec: Spec, workspace: Workspace) -> dict[str, list[Row]]:
    kinds = {
        "error": _test_error,
        "paper": paper.measure,
        "sites": sites.measure,
        "controls": controls.measure,
        "newton": controls.measure_newton,
    }
    with exact_float32():
        return dict(kinds[spec.kind](spec, workspace))


def table(records: Sequence[Record]) -> pd.DataFrame:
    """One row a measurement. `part` says which sort it is, and `seed` is the number of the split."""
    return pd.DataFrame(
        {"depth": record.spec["model"]["depth"], "seed": record.spec["seed"], "part": part, **row}
        for record in records
        for part, rows in record.measurements.items()
        for row in rows
    )


def _test_error(spec: Spec, workspace: Workspace) -> dict[str, list[Row]]:
    answers = evaluate(*late_cut(spec, workspace), batch_size=BATCH, workspace=workspace)
    reported = REPORTED_ERRORS.get(spec.model.depth)
    return {"error": [{"loss": answers.loss, "error": answers.error, "reported_error": reported}]}
