"""The probe's `gain` on small students of random teachers, from untrained to badly overfitted."""

from typing import Any

from jumpboard.lab.mlp import MLP
from jumpboard.lab.recipe import Recipe
from jumpboard.lab.teachers import Teacher
from jumpboard.lab.trainer import train
from jumpboard.lab.workspace import Workspace
from jumpboard.runs.spec import Spec
from jumpboard.studies.pretrained.gains import Comparison, site_gains

REVISION = 1
# For each stage, the training examples and the updates.
STAGES = {"untrained": (2000, 0), "early": (2000, 10), "trained": (2000, 1000), "overfitted": (400, 500)}
SEEDS = range(100, 110)  # the probe's constants were chosen on lower ones
# The networks, the seeds, the stages, the numbers of examples probed, and the number that judge.
PLANS: dict[str, Any] = {
    "full": ([], [], {}, [], 0),
    "short": ([MLP(8, 16, 2), MLP(8, 32, 4)], SEEDS, STAGES, [1000, 4000], 20_000),
    "toy": ([MLP(8, 8, 1)], [0], {"untrained": (50, 0)}, [200], 200),
}


def runs(size: str) -> list[Spec]:
    models, seeds, stages, probed, judge = PLANS[size]
    data = {"probed": probed, "judge": judge}
    return [Spec("students", REVISION, model, data, stages, seed) for seed in seeds for model in models]


def measure(spec: Spec, workspace: Workspace) -> list[dict[str, Any]]:
    probed, judge, rows = spec.data["probed"], spec.data["judge"], []
    for stage, (count, steps) in spec.recipe.items():
        teacher = Teacher(seed=spec.seed)
        training, held_out, test = teacher.sample(count + max(probed) + judge).split(count, max(probed))
        recipe = Recipe(steps=steps, optimiser="adam", learning_rate=0.01)
        model = train(spec.model.build(teacher.classes, spec.seed), training, recipe, seed=spec.seed).model
        for size in probed:
            found = site_gains(model, held_out, test, Comparison(size, judge, judge), workspace)
            rows += [{"stage": stage, "probed": size, **row} for row in found]
    return rows
