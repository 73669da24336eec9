"""The GPU path on a simulated device, and the faults that the simulation must catch."""

import os
from dataclasses import replace

import pytest
import torch

from jumpboard.lab import graphs, soundness
from jumpboard.lab.datasets import ImageData
from jumpboard.lab.loop import Job, Loop
from jumpboard.lab.losses import cross_entropy
from jumpboard.lab.recipe import Recipe
from jumpboard.lab.resnet import ResNet
from jumpboard.lab.trainer import run_job, train
from jumpboard.lab.tuning import Tuning
from jumpboard.lab.workspace import Workspace
from tests.simulated_cuda import Graph, simulated_cuda

CPU = Workspace(torch.device("cpu"))
GRAPHS = Tuning(graph=True)
pytestmark = pytest.mark.filterwarnings("ignore:This instance was constructed with capturable")


@pytest.fixture
def gpu(monkeypatch):
    with simulated_cuda(monkeypatch) as device:
        yield Workspace(device)


def job(optimiser="sgd", **changes):
    recipe = Recipe(steps=5, batch_size=4, optimiser=optimiser, weight_decay=0.1, augment=True, clip=1.0)
    return replace(Job(ResNet(8, 2).build(10), ImageData("toy10", 8).load(CPU).train, recipe), **changes)


@pytest.mark.parametrize("optimiser", ["sgd", "adam"])
def test_replays_train_exactly_as_the_plain_path_does(gpu, monkeypatch, optimiser):
    replays = []
    monkeypatch.setattr(Graph, "replay", lambda graph, replay=Graph.replay: replays.append(replay(graph)))
    replayed, plain = run_job(job(optimiser), gpu, GRAPHS), run_job(job(optimiser), CPU, Tuning())
    assert len(replays) == 5 and replayed.model.head.weight.is_cuda
    assert torch.equal(replayed.losses, plain.losses)
    assert torch.equal(replayed.model.head.weight.cpu(), plain.model.head.weight)


def reads_the_gpu(logits, labels):
    return cross_entropy(logits, labels) * (labels.max().item() >= 0)


def test_an_update_that_waits_for_the_gpu_trains_without_a_graph(gpu):
    with pytest.warns(UserWarning, match="without a CUDA graph"):
        result = run_job(job(loss_fn=reads_the_gpu), gpu, GRAPHS)
    assert torch.equal(result.losses, run_job(job(), CPU, Tuning()).losses)


@pytest.mark.parametrize(
    ("loss_fn", "message"),
    [
        (reads_the_gpu, "stream is capturing"),
        (lambda logits, y: cross_entropy(logits + torch.zeros(10), y), "same device"),
        (lambda logits, y: cross_entropy(logits, y) * y.numpy().size, "to numpy"),
        (lambda logits, y: torch.rand(1, generator=torch.Generator(), device=y.device), "generator"),
    ],
)
def test_planted_faults_are_caught(gpu, monkeypatch, loss_fn, message):
    monkeypatch.setattr(graphs, "_waits_for_gpu", lambda _: False)
    with pytest.raises((RuntimeError, TypeError), match=message):
        run_job(job(loss_fn=loss_fn), gpu, GRAPHS)


def test_the_first_check_passes_the_trainer_and_catches_a_frozen_batch(gpu, monkeypatch):
    assert soundness.tuned_path_fault(gpu.device) == ""
    plan_epoch = Loop.plan_epoch

    def plan_elsewhere(loop):
        loop.plan = loop.plan.clone()  # the graph goes on reading the old memory
        plan_epoch(loop)

    monkeypatch.setattr(Loop, "plan_epoch", plan_elsewhere)
    monkeypatch.setenv("JUMPBOARD_TUNING", "tuned")
    soundness.check_tuned_path.__wrapped__(gpu.device)
    assert os.environ["JUMPBOARD_TUNING"] == "plain"


def test_a_short_training_is_never_rounded_to_bfloat16(gpu):
    with gpu.activated():
        found = train(job().model, job().examples, job().recipe)
    assert found.model.head.weight.is_cuda and torch.equal(found.losses, run_job(job(), CPU, Tuning()).losses)
