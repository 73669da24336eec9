"""The tuned path against the plain one. These tests need a CUDA GPU."""

from dataclasses import replace

import pytest
import torch
from torch import nn

from jumpboard.lab.datasets import ImageData
from jumpboard.lab.evaluation import evaluate
from jumpboard.lab.loop import Job
from jumpboard.lab.losses import cross_entropy
from jumpboard.lab.mlp import MLP
from jumpboard.lab.recipe import Recipe
from jumpboard.lab.resnet import ResNet
from jumpboard.lab.teachers import Teacher
from jumpboard.lab.trainer import run_job, train
from jumpboard.lab.tuning import Tuning, default_tuning
from jumpboard.lab.workspace import Workspace

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
CUDA, CPU = Workspace(torch.device("cuda")), Workspace(torch.device("cpu"))


def small_job(seed=0, optimiser="sgd"):
    recipe = Recipe(
        epochs=3, batch_size=32, optimiser=optimiser, learning_rate=0.01, weight_decay=0.01, clip=1.0
    )
    return Job(MLP(8, 16, 2, activation="gelu").build(3, seed), Teacher().sample(200), recipe, seed)


@pytest.mark.filterwarnings("error:The model or its loss waits")
@pytest.mark.parametrize("optimiser", ["sgd", "adam"])
def test_graphs_repeat_the_losses_of_the_cpu(optimiser):
    for job in (small_job(seed, optimiser) for seed in range(4)):
        plain, fast = run_job(job, CPU, Tuning()), run_job(job, CUDA, Tuning(graph=True))
        torch.testing.assert_close(fast.losses, plain.losses, rtol=1e-3, atol=1e-4)


@pytest.mark.filterwarnings("error:The model or its loss waits")
@pytest.mark.parametrize("compiled", [False, True])
def test_the_tuned_path_trains_a_resnet_as_the_plain_one_does(compiled):
    data = ImageData("toy10", train=2048).load(CUDA)
    recipe = Recipe(epochs=8, weight_decay=5e-4, augment=True)
    jobs = [Job(ResNet(8).build(10, seed), data.train, recipe, seed) for seed in range(3)]
    tuned = replace(default_tuning(CUDA.device), compile=compiled)
    plain, fast = ([run_job(job, CUDA, tuning) for job in jobs] for tuning in (Tuning(), tuned))
    for one, other in zip(plain, fast, strict=True):
        assert other.losses[0].item() == pytest.approx(one.losses[0].item(), rel=0.02)
        assert evaluate(other.model, data.test).error == pytest.approx(
            evaluate(one.model, data.test).error, abs=0.05
        )


def test_a_loss_that_waits_for_the_gpu_trains_without_a_graph():
    def waiting(logits, labels):
        return cross_entropy(logits, labels) * (labels.max().item() >= 0)

    with pytest.warns(UserWarning, match="without a CUDA graph"):
        result = run_job(replace(small_job(), loss_fn=waiting), CUDA, Tuning(graph=True))
    torch.testing.assert_close(
        result.losses, run_job(small_job(), CPU, Tuning()).losses, rtol=1e-3, atol=1e-4
    )


def test_dropout_follows_the_seed_and_leaves_the_generator_alone():
    job = small_job()
    model, state = nn.Sequential(job.model, nn.Dropout(0.5)), torch.cuda.get_rng_state()
    first, again = (train(model, job.examples, job.recipe, workspace=CUDA).losses for _ in range(2))
    torch.testing.assert_close(first, again, rtol=1e-3, atol=1e-4)
    assert torch.equal(torch.cuda.get_rng_state(), state)
