"""The predicted gain and the Newton jump, against closed forms and real steps."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

import jumpboard as jb
from jumpboard.growth import Block
from jumpboard.growth.curvature import OutputNoise
from jumpboard.growth.moments import NOISE_GROUPS, GradientSums
from jumpboard.growth.plumbing.batches import Batch
from jumpboard.growth.plumbing.losses import mean_loss, score
from jumpboard.lab.losses import cross_entropy
from jumpboard.lab.mlp import MLP
from jumpboard.lab.recipe import Recipe
from jumpboard.lab.teachers import Teacher
from jumpboard.lab.trainer import train
from tests.growth.helpers import Net, batched, built, examples


@pytest.mark.parametrize("logits", [[0.3, -1.0, 0.5, 0.0], [9.0, 0.0, 1.0, -2.0]], ids=["unsure", "sure"])
def test_the_noise_has_the_fisher_information_as_its_covariance(logits):
    output = torch.tensor(logits, dtype=torch.float64).repeat(20_000, 1).requires_grad_()
    batch = Batch((), {}, torch.zeros(len(output), dtype=torch.long), len(output))
    noise = OutputNoise(0)
    v = noise.draw(score(nn.Identity(), batch, output, None), batch.targets)
    fisher = torch.autograd.functional.hessian(lambda x: x.logsumexp(0), output[0])
    torch.testing.assert_close(v.T @ v / len(v), fisher, rtol=0, atol=0.02 * fisher.max().item())
    assert noise.trace / len(v) == pytest.approx(fisher.trace().item())


@pytest.mark.parametrize("loss_fn", [None, cross_entropy])
@pytest.mark.parametrize("steps", [0, 10])
def test_the_predicted_gain_is_within_a_factor_of_two_and_newton_gains_more(steps, loss_fn):
    training, held_out, test = Teacher().sample(16_000).split(2000, 6000)
    model = train(
        MLP(8, 16, 2).build(3), training, Recipe(steps=steps, optimiser="adam", learning_rate=0.01)
    ).model
    held_out, test = held_out.batches(6000), test.batches(8000)
    for site, predicted in jb.probe(model, held_out, loss_fn=loss_fn).table.gain.items():
        gradient, newton = (
            jb.certify(model, jb.jump(model, site, held_out, loss_fn=loss_fn, direction=way), test).gain
            for way in ("gradient", "newton")
        )
        assert 0.5 < predicted / gradient < 2 and newton > gradient


def test_the_curvature_is_that_of_fresh_examples_even_with_more_weights_than_examples():
    generator = torch.Generator().manual_seed(0)
    count, width = 256, 64
    a, b, signs = (torch.randn(count, 1, size, generator=generator) for size in (width, width, 1))
    sums = GradientSums(a, b, generator)
    sums.add(a, b, signs.sign() * a, torch.arange(count) % NOISE_GROUPS, 0, 32)
    along = sums.noise_along_total()
    # F is the identity, so ĜᵀFĜ = ‖Ĝ‖². An example's own gradient would make it 17 times that.
    assert (along @ along).item() / count == pytest.approx(sums.squared_total(), rel=0.4)


def test_rescaling_a_site_changes_neither_the_gains_nor_the_best_site():
    model = built(
        lambda: nn.Sequential(nn.Linear(5, 8), nn.ReLU(), nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 3))
    )
    data = batched(*examples(400), 400)
    usual = jb.probe(model, data)
    for first, then in (0, 2), (2, 4):
        scaled = copy.deepcopy(model)
        with torch.no_grad():
            scaled[first].weight /= 5
            scaled[first].bias /= 5
            scaled[then].weight *= 5
        report = jb.probe(scaled, data)
        assert report.table.signal.idxmax() == str(first) and report.best == usual.best
        np.testing.assert_allclose(report.table.gain, usual.table.gain, 1e-2)


def test_on_least_squares_the_newton_jump_is_the_solution():
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(3000, 3, generator=generator) * torch.tensor([1.0, 0.3, 3.0])
    wanted = torch.randn(3, 3, generator=generator)
    model = nn.Sequential(nn.Linear(3, 3, bias=False))
    nn.init.eye_(model[0].weight)
    options = {
        "loss_fn": nn.MSELoss(reduction="none"),
        "block": lambda layout: Block(layout, nn.Identity(), 3),
    }
    jumped = jb.jump(model, "0", iter(batched(x, x + x @ wanted.T, 500)), direction="newton", **options)
    torch.testing.assert_close(jumped[0].grown0.project.weight.data, wanted, rtol=0, atol=0.2)


def test_a_newton_jump_does_not_fit_noise():
    model, (x, _) = built(Net), examples(5300)
    y = torch.multinomial(model(x).softmax(1), 1, generator=torch.Generator().manual_seed(0))[:, 0]
    jumped = jb.jump(model, "blocks.1", [(x[:300], y[:300])], direction="newton")
    assert mean_loss(jumped, [(x[300:], y[300:])]) < mean_loss(model, [(x[300:], y[300:])]) + 0.02


def test_inputs_that_cannot_be_cut_take_the_same_newton_jump():
    x, y = examples(90, (4, 5), torch.float64)
    losses = [
        mean_loss(
            jb.jump(
                built(Net, pool=lambda z, a=axis: z.mean(a)).double(), "blocks.0", data, direction="newton"
            ),
            data,
        )
        for axis, data in ((1, [(x, y)]), (0, [(x.transpose(0, 1), y)]))
    ]
    assert losses[0] == pytest.approx(losses[1], 0.01)  # uncut, C also sees the features set aside


def test_an_unknown_direction_is_refused():
    with pytest.raises(ValueError, match='"gradient" or "newton"'):
        jb.jump(built(Net), "blocks.0", [examples()], direction="adam")
