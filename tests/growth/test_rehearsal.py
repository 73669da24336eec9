"""The step that `probe` tries, against a closed form, real steps and its budget."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from torch import nn

import jumpboard as jb
from jumpboard.growth import bias_block
from jumpboard.growth.rehearsal import PRIOR_SPREAD, apparent_bend, likely_bend, weighted_sample
from jumpboard.lab.mlp import MLP
from jumpboard.lab.recipe import Recipe
from jumpboard.lab.teachers import Teacher
from jumpboard.lab.trainer import train
from tests.growth.helpers import Net, batched, built, cross_entropy, examples

SQUARED = nn.MSELoss(reduction="none")


class Bowl(nn.Module):
    """z ↦ (z, c z²/2). Near z = 0, with 1 as the second target, the loss bends 1 − c times as much as F."""

    def __init__(self, c):
        super().__init__()
        self.site, self.c = nn.Linear(1, 1, bias=False), c
        nn.init.constant_(self.site.weight, 1e-4)

    def forward(self, x):
        z = self.site(x)
        return torch.cat([z, self.c * z**2 / 2], 1)


@pytest.mark.parametrize("c", [-2, 0, 0.75])
def test_the_bend_and_the_gain_are_those_of_the_real_loss(c):
    x, noise = torch.randn(2, 40_000, 1, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    y = torch.cat([0.05 + 0.01 * noise, torch.ones_like(x)], 1)
    report = jb.probe(Bowl(c).double(), [(x, y)], loss_fn=SQUARED, sites=["site"], block=bias_block)
    (row,) = report.table.itertuples()
    # The noise of F's own estimate, an eighth, enters the bend and cancels in the gain.
    assert row.bend == pytest.approx(1 - c, rel=0.35)
    assert row.gain == pytest.approx(0.05**2 / (2 * (1 - c)), rel=0.2)


def test_an_overfitted_network_gains_what_is_predicted_although_f_says_far_less():
    ratios = []  # with fewer examples, the signal's own noise would span a factor of two
    for seed in range(3):
        training, held_out, test = Teacher(seed=seed).sample(40_300).split(300, 20_000)
        recipe = Recipe(steps=300, optimiser="adam", learning_rate=0.01)
        model, held_out = (
            train(MLP(8, 16, 2).build(3, seed), training, recipe).model,
            held_out.batches(20_000),
        )
        row = jb.probe(model, held_out).table.loc["blocks.0"]
        real = jb.certify(model, jb.jump(model, "blocks.0", held_out), test.batches(10_000)).gain
        ratios.append(np.array([row.gain, row.gain * row.bend]) / real)
    predicted, by_f_alone = stats.gmean(ratios)
    assert by_f_alone < 1 / 2 < predicted < 2


def test_the_tried_steps_cost_less_than_one_more_forward_pass():
    model, sizes = built(Net, depth=4), []
    model.embed.register_forward_hook(lambda _, inputs, output: sizes.append(len(output)))
    assert (jb.probe(model, batched(*examples(2000), 100)).table.bend != 1).all()
    assert 2000 < sum(sizes) < 1.75 * 2000 and max(sizes) == 100


def test_neither_the_batch_size_nor_repeats_nor_a_generator_change_the_gain():
    model, (x, y) = built(Net).double(), examples(600, dtype=torch.float64)
    whole = jb.probe(model, [(x, y)]).table
    assert (whole.bend != 1).all()
    twice = batched(x.repeat_interleave(2, 0), y.repeat_interleave(2), 77)
    for batches in (batched(x, y, 7), iter(batched(x, y, 250)), twice):
        np.testing.assert_allclose(jb.probe(model, batches).table.gain, whole.gain, 1e-6)


def test_autocast_does_not_reuse_the_weights_of_an_earlier_step():
    model, data = built(Net), batched(*examples(1000), 250)
    with torch.autocast("cpu"):
        rounded, jumped = jb.probe(model, data).table, jb.jump(model, "blocks.0", data)
    gains = [jb.certify(model, each, data).gain for each in (jumped, jb.jump(model, "blocks.0", data))]
    assert gains[0] == pytest.approx(gains[1], 0.05)
    np.testing.assert_allclose(rounded.bend, jb.probe(model, data).table.bend, 0.15)


def needs_whole_batches(output, y):
    return cross_entropy(output, y) * torch.ones(300)


def depends_on_the_batch(output, y):
    return cross_entropy(output, y) * len(y) / 300


@pytest.mark.parametrize("loss_fn", [needs_whole_batches, depends_on_the_batch])
def test_a_loss_that_cannot_be_taken_apart_keeps_the_curvature_of_f(loss_fn):
    model, data = built(Net), batched(*examples(900), 300)
    usual, table = (jb.probe(model, data, loss_fn=each).table for each in (cross_entropy, loss_fn))
    assert (table.bend == 1).all() and (usual.bend != 1).all()
    np.testing.assert_allclose(table.gain, usual.gain * usual.bend, 1e-4)


def test_too_few_examples_try_no_step():
    report = jb.probe(built(Net), batched(*examples(200)))
    assert report.best is not None and (report.table.bend == 1).all()


@given(st.floats(0.1, 10), st.floats(0, 1))
def test_every_shape_falls_as_far_as_its_bend_says(bend, shape):
    lengths = np.geomspace(1e-3, 1e6, 4000)
    falls = 2 * lengths - lengths**2 * apparent_bend(bend, shape, lengths)  # F's own parabola falls by 1
    assert falls.max() == pytest.approx(1 / bend, 1e-3)


def test_the_bend_follows_folds_that_agree_and_not_those_that_do_not():
    noise = stats.norm.ppf(np.linspace(0.05, 0.95, 12))
    sharp, vague = (likely_bend([(1 / 0.3, 0.3 + spread * x) for x in noise]) for spread in (0.02, 100))
    assert sharp == pytest.approx(0.3, 0.15) and abs(np.log(vague)) < 0.05 * PRIOR_SPREAD


@given(st.integers(0, 1000), st.integers(50, 400))
def test_the_weighted_sample_keeps_its_size_and_stands_for_all(seed, size):
    pulls = np.random.default_rng(seed).exponential(size=(4000, 2)) ** 2
    rows, weights = weighted_sample(pulls, size)
    assert 0.9 * size < len(set(rows)) == len(rows) <= size
    assert pulls[rows].mean() > 1.5 * pulls.mean()
    values = 1 + pulls.sum(1)
    assert weights @ values[rows] == pytest.approx(values.mean(), 0.15)
