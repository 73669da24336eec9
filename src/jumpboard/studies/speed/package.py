"""The package's public functions against what a reader would otherwise use."""

import importlib
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from jumpboard import hermite, ntk
from jumpboard.growth import Report, probe
from jumpboard.guarantees import certify
from jumpboard.lab.mlp import MLP
from jumpboard.lab.teachers import Teacher
from jumpboard.lab.workspace import Workspace
from jumpboard.ntk.simplex import bracket
from jumpboard.runs.spec import Spec
from jumpboard.studies.speed.costs import peak_bytes
from jumpboard.studies.speed.timing import Contender, Row, race

COMMON_TOKENS = 16
ALPHA = 0.4
HURST = 1 - ALPHA / 2
INSTALL = {
    "fbm": "fbm",
    "gromo.containers.growing_block": "gromo",
    "stochastic.processes.noise": "--no-deps stochastic",  # it asks for NumPy 1, and runs on NumPy 2
    "transformers": "transformers",
}


def probe_resnet(spec: Spec, workspace: Workspace) -> list[Row]:
    model = spec.model.build(spec.data.classes, spec.seed)
    batches = spec.data.load(workspace).train.batches(spec.recipe["batch_size"])
    return _probe(model, batches, lambda batch: F.cross_entropy(model(batch[0]), batch[1]), spec, workspace)


def probe_gpt2(spec: Spec, workspace: Workspace) -> list[Row]:
    """Random weights and tokens cost what real ones do. Dropout is off, which makes the baseline faster.

    Few of the tokens occur, so that every site shows a signal and has its step tried: the dearest case.
    """
    transformers = optional("transformers")
    config = transformers.GPT2Config(**spec.model, resid_pdrop=0, embd_pdrop=0, attn_pdrop=0, use_cache=False)
    model = transformers.GPT2LMHeadModel(config)
    model.loss_type = "ForCausalLM"  # its default, which it otherwise warns about
    tokens = torch.randint(COMMON_TOKENS, (spec.data["texts"], spec.data["tokens"])).to(workspace.device)
    batches = [{"input_ids": part, "labels": part} for part in tokens.split(spec.recipe["batch_size"])]
    return _probe(model, batches, lambda batch: model(**batch).loss, spec, workspace)


def _probe(
    model: nn.Module, batches: list[Any], loss: Callable[[Any], Any], spec: Spec, workspace: Workspace
) -> list[Row]:
    def training_pass() -> None:
        for batch in batches:
            model.zero_grad()
            loss(batch).backward()

    def facts(report: Report) -> Row:
        return {"sites": len(report.table), "steps_tried": int((report.table["bend"] != 1).sum())}

    model.to(workspace.device).train()
    contenders = [
        Contender("forward and backward", training_pass, baseline=True),
        Contender("probe", partial(probe, model, batches), target=1 / 2, facts=facts),
    ]
    return race(contenders, spec.recipe["rounds"], workspace)


def sampler(spec: Spec, workspace: Workspace) -> list[Row]:
    """Fractional Gaussian noise of unit variance. The lag-one correlation shows that the laws agree."""
    count, depth = spec.data["count"], spec.data["depth"]

    def with_fbm() -> np.ndarray:
        process = optional("fbm").FBM(depth, HURST, length=depth, method="daviesharte")
        state = np.random.get_state()  # fbm draws from the global generator
        try:
            return np.stack([process.fgn() for _ in range(count)])
        finally:
            np.random.set_state(state)

    def with_stochastic() -> np.ndarray:
        noise = optional("stochastic.processes.noise").FractionalGaussianNoise
        process = noise(HURST, t=depth, rng=np.random.default_rng(spec.seed))
        return np.stack([process.sample(depth) for _ in range(count)])

    def lag_one(rows: Any) -> Row:
        return {"correlation": float((rows[:, 1:] * rows[:, :-1]).mean())}

    theirs = {"fbm": with_fbm, "stochastic": with_stochastic}
    contenders = [Contender(name, theirs[name], True, facts=lag_one) for name in spec.recipe["baselines"]]
    for name, dtype in (("float32", torch.float32), ("float64", torch.float64)):
        ours = partial(hermite.sample, count, depth, ALPHA, 1, dtype=dtype)
        contenders.append(Contender(f"hermite.sample, {name}", ours, target=5, facts=lag_one))
    return race(contenders, spec.recipe["rounds"], workspace)


def margin(spec: Spec, workspace: Workspace) -> list[Row]:
    """min pᵀQp over the simplex, the kernel included. `gap` is the distance between the two bounds on γ."""
    from sklearn.svm import OneClassSVM  # slow to import

    problem, features = spec.data["problem"], spec.data["features"]
    distribution = ntk.NoisyXor(features) if problem == "noisy XOR" else ntk.HalfSpace(features, gap=0.1)
    x, y = distribution.sample(spec.data["points"], spec.seed)
    if problem == "random labels":
        y = y[torch.randperm(len(y))]
    weights = ntk.paired_start(spec.model["width"], features)

    def libsvm() -> float:
        signed = (ntk.kernel(x, weights=weights) * y * y[:, None]).numpy()
        # With ν = 1/M, the dual of the one-class SVM is this very problem.
        svm = OneClassSVM(kernel="precomputed", nu=1 / len(y), tol=1e-8, max_iter=10**6).fit(signed)
        p = np.bincount(svm.support_, svm.dual_coef_[0], len(y))
        lower, upper = bracket(signed, p / p.sum())
        return upper - lower

    def ours() -> float:
        found = ntk.margin(x, y, weights)
        return found.upper - found.lower

    contenders = [
        Contender("libsvm", libsvm, baseline=True, facts=lambda gap: {"gap": gap}),
        Contender("ntk.margin", ours, target=1, facts=lambda gap: {"gap": gap}),
    ]
    return race(contenders, spec.recipe["rounds"], workspace)


def scaling(spec: Spec, workspace: Workspace) -> list[Row]:
    """One function on some data, and on ten times as much."""
    count = spec.data["count"]
    old, new = (MLP(8, 64, 4).build(3, seed).to(workspace.device) for seed in (0, 1))

    def work(count: int) -> Callable[[], object]:
        if spec.model == "hermite.sample":
            return partial(hermite.sample, count, spec.data["depth"], ALPHA, 1)
        batches = Teacher().sample(count).to(workspace.device).batches(250)
        return partial(probe, old, batches) if spec.model == "probe" else partial(certify, old, new, batches)

    def contender(size: int) -> Contender:
        run = work(size)
        return Contender(f"{size:,}", run, size == count, facts=lambda _: {"peak_bytes": peak_bytes(run)})

    return race([contender(count), contender(10 * count)], spec.recipe["rounds"], workspace)


def optional(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ValueError(f"This benchmark needs another package: pip install {INSTALL[module]}") from error
