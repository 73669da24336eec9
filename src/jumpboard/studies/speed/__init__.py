"""How fast are the trainer and the package, beside what a reader would otherwise use?

The full study is the benchmarks for a CUDA GPU, and the short one is those for one thread of a CPU. A run's
kind says which, and it is never measured on the other.
"""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from jumpboard.lab.datasets import ImageData
from jumpboard.lab.mlp import MLP
from jumpboard.lab.recipe import Recipe
from jumpboard.lab.resnet import ResNet
from jumpboard.lab.seeding import seeded
from jumpboard.lab.statistics import mean_interval
from jumpboard.lab.workspace import Workspace
from jumpboard.runs.spec import Spec
from jumpboard.runs.store import Record
from jumpboard.studies.speed import growing, package, training
from jumpboard.studies.speed.timing import Row, one_thread
from jumpboard.studies.speed.training import Trial
from jumpboard.studies.standard import reference

# Each benchmark with its revision. Raise that when the code that it times gets faster or slower.
BENCHMARKS = {
    "epoch": (training.epoch, 1),
    "accuracy": (training.accuracy, 1),
    "finish": (training.finish, 1),
    "probe ResNet": (package.probe_resnet, 3),
    "probe GPT-2": (package.probe_gpt2, 3),
    "sampler": (package.sampler, 1),
    "margin": (package.margin, 1),
    "scaling": (package.scaling, 3),
    "growth": (growing.growth, 1),
}
GPT2 = {"n_layer": 12, "n_embd": 768, "n_head": 12}
EPOCHS = Recipe(epochs=4, learning_rate=0.1, weight_decay=5e-4, augment=True)


def runs(size: str) -> list[Spec]:
    return {"full": _gpu_runs, "short": _cpu_runs, "toy": _toy_runs}[size]()


def device_for(spec: Spec, offered: torch.device) -> torch.device:
    if spec.kind.startswith("cpu"):
        return torch.device("cpu")
    if offered.type != "cuda":
        raise ValueError("The full `speed` study times a CUDA GPU, and there is none here. Use size `short`.")
    return offered


def measure(spec: Spec, workspace: Workspace) -> dict[str, Any]:
    device = device_for(spec, workspace.device)
    benchmark, _ = BENCHMARKS[spec.kind.partition(" ")[2]]
    with seeded(spec.seed, device), one_thread() if device.type == "cpu" else nullcontext():
        return {"contenders": benchmark(spec, replace(workspace, device=device, progress=False))}


def table(records: Sequence[Record]) -> pd.DataFrame:
    """A row a contender. `speedup` is over the fastest baseline, with a 95% interval over rounds."""
    rows = []
    for record in records:
        benchmark = record.spec["kind"].partition(" ")[2]
        subject = record.spec["model"] if benchmark == "scaling" else benchmark
        if benchmark == "margin":
            subject = f"margin, {record.spec['data']['problem']}"
        contenders = record.measurements["contenders"]
        fastest = min((row.get("rounds", []) for row in contenders if row["baseline"]), key=sum)
        for row in contenders:
            facts = {name: value for name, value in row.items() if name != "rounds"}
            timing = _timing(row["rounds"], fastest) if fastest else {}
            rows.append(
                {"benchmark": benchmark, "subject": subject, "seed": record.spec["seed"], **facts, **timing}
            )
    return pd.DataFrame(rows)


def _timing(seconds: list[float], baseline: list[float]) -> Row:
    # A coarse clock, such as that of Windows, reads zero for the smallest toy runs.
    ratio = mean_interval(np.log(np.maximum(baseline, 1e-6) / np.maximum(seconds, 1e-6)))
    speedup, low, high = map(math.exp, (ratio.value, ratio.low, ratio.high))
    return {"seconds": float(np.median(seconds)), "speedup": speedup, "low": low, "high": high}


def _spec(kind: str, model: Any, data: Any, recipe: Any, seed: int = 0) -> Spec:
    return Spec(kind, BENCHMARKS[kind.partition(" ")[2]][1], model, data, recipe, seed)


def _growth(examples: int, counts: tuple[int, ...], steps: int, seed: int) -> Spec:
    data = {"train": examples, "test": examples, "counts": counts}
    return _spec(
        "cpu growth", MLP(8, 16, 2), data, Recipe(steps=steps, optimiser="adam", learning_rate=0.01), seed
    )


def _gpu_runs() -> list[Spec]:
    model, cifar = ResNet(20), ImageData("cifar10", 50_000)
    entries = (1, False, 6), (8, False, 20), (8, True, 20)
    whole = Trial(reference("", 0, 0).recipe, (8,), ((4, False, None), (4, True, None)))
    return [
        _spec("gpu epoch", model, cifar, Trial(EPOCHS, (4, 8, 16), entries)),
        _spec("gpu probe ResNet", model, ImageData("cifar10", 10_000), {"batch_size": 128, "rounds": 5}),
        _spec("gpu probe GPT-2", GPT2, {"texts": 256, "tokens": 512}, {"batch_size": 8, "rounds": 5}),
        _spec("gpu finish", model, cifar, whole),
        *(_spec("gpu accuracy", model, cifar, Trial(EPOCHS, (8,)), seed) for seed in range(3)),
    ]


def _cpu_runs() -> list[Spec]:
    model, cifar = ResNet(20), ImageData("cifar10", 512, test=0)
    return [
        _spec(
            "cpu sampler",
            None,
            {"count": 1000, "depth": 4096},
            {"baselines": ("fbm", "stochastic"), "rounds": 3},
        ),
        *(
            _spec(
                "cpu margin",
                {"width": 4096},
                {"problem": problem, "points": 2000, "features": 16},
                {"rounds": 5},
            )
            for problem in ("noisy XOR", "half-space", "random labels")
        ),
        _spec(
            "cpu probe ResNet", model, ImageData("cifar10", 2048, test=0), {"batch_size": 128, "rounds": 4}
        ),
        _spec("cpu scaling", "probe", {"count": 5000}, {"rounds": 3}),
        _spec("cpu scaling", "certify", {"count": 5000}, {"rounds": 3}),
        _spec("cpu scaling", "hermite.sample", {"count": 1000, "depth": 4096}, {"rounds": 3}),
        _spec("cpu epoch", model, cifar, Trial(EPOCHS, (0,), ((1, False, None),))),
        _spec("cpu probe GPT-2", GPT2, {"texts": 80, "tokens": 128}, {"batch_size": 4, "rounds": 4}),
        *(_growth(20_000, (1000, 4000, 16_000), 800, seed) for seed in range(6)),
    ]


def _toy_runs() -> list[Spec]:
    model, data, twice = ResNet(8, 2), ImageData("toy10", 16, test=16), {"rounds": 2}
    trial = Trial(replace(EPOCHS, epochs=3, batch_size=8), (0,), ((1, False, 6), (2, False, 20)))
    gpt2 = {"n_layer": 2, "n_embd": 8, "n_head": 1, "vocab_size": 16, "bos_token_id": 0, "eos_token_id": 0}
    return [
        *(_spec(f"cpu {name}", model, data, trial) for name in ("epoch", "accuracy", "finish")),
        _spec("cpu probe ResNet", model, data, {"batch_size": 8, **twice}),
        _spec("cpu probe GPT-2", gpt2, {"texts": 8, "tokens": 8}, {"batch_size": 8, **twice}),
        _growth(500, (500,), 2, 0),
        _spec("cpu sampler", None, {"count": 64, "depth": 64}, {"baselines": ("fbm",), **twice}),
        _spec("cpu margin", {"width": 64}, {"problem": "random labels", "points": 40, "features": 8}, twice),
        *(
            _spec("cpu scaling", name, {"count": 50, "depth": 64}, twice)
            for name in ("probe", "certify", "hermite.sample")
        ),
    ]
