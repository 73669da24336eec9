import math
import weakref
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from torch import nn

import jumpboard as jb
from jumpboard.guarantees import bernstein_bound, certify_losses
from jumpboard.lab.losses import brier, cross_entropy, zero_one
from jumpboard.lab.mlp import MLP
from jumpboard.lab.seeding import seeded
from jumpboard.lab.teachers import Teacher

DATA = Teacher().sample(300)


def models():
    return MLP(8, 8, 1).build(3, seed=0), MLP(8, 8, 1).build(3, seed=1)


def disagreements(random, count, better, worse):
    """0-1 losses where only the old model errs with probability `better`, and only the new with `worse`."""
    draw = random.random(count)
    return draw < better, draw > 1 - worse


@settings(max_examples=8)
@given(st.integers(5, 400), st.sampled_from([0.001, 0.05, 0.4]), st.sampled_from([1.0, 2.5]))
def test_any_batching_gives_the_same_limits(size, delta, bound):
    old, new = models()
    before, after = (brier(model(DATA.x), DATA.y).detach().double().numpy() for model in (old, new))
    verdict = jb.certify(old, new, iter(DATA.batches(size)), loss_fn=brier, delta=delta, bound=bound)
    expected = certify_losses(before, after, delta=delta, bound=bound)
    assert (verdict.low, verdict.high) == pytest.approx((expected.low, expected.high), abs=1e-6)
    assert verdict.finite_sample and verdict.examples == 300 and verdict.method == "betting"

    gains, log = before - after, math.log(2 / delta)
    bernstein = gains.mean() - math.sqrt(2 * gains.var(ddof=1) * log / 300) - 14 * bound * log / (3 * 299)
    assert bernstein_bound(before, after, bound=bound, delta=delta) == pytest.approx(bernstein)
    assert bernstein < verdict.low < gains.mean() < verdict.high


@given(st.integers(0, 40), st.integers(1, 40))
def test_zero_one_losses_get_mcnemars_test(mended, broken):
    old = np.repeat([1, 0, 0, 1], [mended, broken, 100, 7])
    new = np.repeat([0, 1, 0, 1], [mended, broken, 100, 7])
    verdict, test = certify_losses(old, new, bound=1), partial(stats.binomtest, mended, mended + broken)
    assert verdict.improved == (test(alternative="greater").pvalue < 0.0475)
    assert verdict.worse == (test(alternative="less").pvalue < 0.0475) == str(verdict).startswith("Worse")


@pytest.mark.parametrize("size", [1, 0.9], ids=["exact", "betting"])
def test_the_finite_sample_limits_cover_and_have_power_also_in_sorted_order(size):
    random = np.random.default_rng(0)
    samples = [size * np.array(disagreements(random, 1000, 0.03, 0.01)) for _ in range(200)]
    verdicts = [certify_losses(*pair[:, np.argsort(pair[1] - pair[0])], bound=1) for pair in samples]
    assert np.mean([verdict.improved for verdict in verdicts]) > 0.75
    assert np.mean([verdict.low > 0.02 * size for verdict in verdicts]) <= 0.07
    assert np.mean([verdict.high < 0.02 * size for verdict in verdicts]) <= 0.07


@pytest.mark.parametrize("count", [30, 300])
def test_skewed_differences_give_few_wrong_verdicts(count):
    random = np.random.default_rng(0)
    samples = random.lognormal(0, 1.5, (400, count))
    verdicts = [certify_losses(np.full(count, math.exp(1.125)), new) for new in samples]
    assert np.mean([verdict.improved for verdict in verdicts]) <= 0.05


def test_a_sample_that_shows_no_tail_gets_no_verdict():
    for new, reason in (np.full(50, 0.01), "the same"), (np.linspace(0.009, 0.011, 50), "one-sided"):
        verdict = certify_losses(np.full(50, 0.02), new)
        assert not verdict.improved and reason in verdict.withheld and str(verdict).startswith("No verdict")


def test_candidates_share_delta_and_repeats_add_no_evidence():
    old, new = models()
    verdicts = jb.certify(old, {"new": new, "same": old}, DATA.batches() * 3)
    alone = jb.certify(old, new, DATA.batches(), delta=0.025)
    thrice = verdicts["new"]
    assert (thrice.examples, thrice.repeats, thrice.groups) == (900, 600, 300)
    assert (thrice.gain, thrice.low, thrice.high) == pytest.approx((alone.gain, alone.low, alone.high), 1e-2)
    assert alone.new_accuracy == pytest.approx(1 - zero_one(new(DATA.x), DATA.y).mean().item())
    assert [verdict.delta for verdict in jb.certify(old, [new], DATA.batches())] == [0.05]


def test_without_a_bound_it_is_the_paired_t_test_and_says_so():
    old, new = models()
    before, after = (cross_entropy(model(DATA.x), DATA.y).detach().double() for model in (old, new))
    expected = stats.ttest_rel(before, after, alternative="greater").confidence_interval(0.9).low
    verdict = jb.certify(old, new, DATA.batches(64), delta=0.1)
    assert verdict.low == pytest.approx(expected, abs=1e-6)
    assert not verdict.finite_sample and "asymptotic" in str(verdict)


@pytest.mark.parametrize(("bound", "least", "most"), [(1.0, 0, 0.05), (None, 0.03, 0.07)])
def test_two_equally_good_models_are_seldom_told_apart(bound, least, most):
    # The rules "x₁ > 0" and "x₂ > 0" for a label that is the sign of x₁ + x₂: equal by symmetry.
    old, new = nn.Linear(2, 2, bias=False), nn.Linear(2, 2, bias=False)
    old.weight.data, new.weight.data = torch.tensor([[[0.0, 0], [1, 0]], [[0, 0], [0, 1]]])
    samples = torch.randn(1000, 400, 2, generator=torch.Generator().manual_seed(0))
    verdicts = [jb.certify(old, new, [(x, x.sum(1) > 0)], loss_fn=zero_one, bound=bound) for x in samples]
    assert least <= np.mean([verdict.improved for verdict in verdicts]) <= most


def test_rare_large_losses_fool_neither_verdict():
    random = np.random.default_rng(0)
    samples = [(np.full(100, 0.01), random.random(100) < 0.01) for _ in range(300)]  # both risks are 0.01
    assert not any(certify_losses(*sample).improved for sample in samples)
    assert not any(certify_losses(*sample, bound=1).improved for sample in samples)


def test_a_real_gain_is_found_and_not_overstated():
    random = np.random.default_rng(0)
    verdicts = [certify_losses(*disagreements(random, 10_000, 0.015, 0.005), bound=1) for _ in range(100)]
    assert np.mean([verdict.improved for verdict in verdicts]) > 0.95
    assert np.mean([verdict.low > 0.01 for verdict in verdicts]) <= 0.05
    assert str(verdicts[0]).startswith("Improved")


def test_growth_alone_is_no_improvement():
    old, _ = models()
    verdict = jb.certify(old, jb.grow(old, "blocks.0", DATA.batches()), DATA.batches())
    assert verdict.gain == verdict.low == 0 and not verdict.improved


def test_a_vacuous_bound_says_so():
    verdict = certify_losses([0, 0.5, 0], [1, 1, 1], bound=1, delta=1e-30)
    assert verdict.vacuous and verdict.low == -1 and "vacuous" in str(verdict)


def test_a_large_offset_does_not_swamp_the_variance():
    noise = np.random.default_rng(0).normal(size=1000)
    assert certify_losses(1e9 + noise, np.zeros(1000)).standard_error == pytest.approx(stats.sem(noise))


def test_models_of_different_precision_each_see_the_inputs_in_their_own():
    old, new = models()
    expected = jb.certify(old, new, DATA.batches()).gain
    assert jb.certify(old, new.double(), DATA.batches()).gain == pytest.approx(expected, abs=1e-6)


def test_models_and_random_state_are_left_alone():
    old, new = (nn.Sequential(nn.BatchNorm1d(8), nn.Dropout(), model) for model in models())
    loader = torch.utils.data.DataLoader(list(zip(DATA.x, DATA.y, strict=True)), 50, shuffle=True)
    state = torch.get_rng_state()
    assert jb.certify(old, old, loader).standard_error == 0
    jb.certify(old, new, loader)
    assert old.training and new[1].training and new[0].num_batches_tracked == 0
    assert torch.equal(state, torch.get_rng_state())


def test_no_batch_is_kept():
    seen = []

    def watched_loss(output, targets):
        assert sum(reference() is not None for reference in seen) <= 4
        seen.extend(map(weakref.ref, (output, targets)))
        return brier(output, targets)

    jb.certify(*models(), DATA.batches(10), loss_fn=watched_loss)
    assert len(seen) == 120


class Bigram(nn.Embedding):
    def forward(self, input_ids):
        return {"logits": super().forward(input_ids)}


def test_a_whole_text_is_one_example():
    with seeded(0):
        old, new, tokens = Bigram(5, 5), Bigram(5, 5), torch.randint(5, (6, 9))
    labels = tokens.roll(-1, 1)
    labels[0, 3:] = labels[5] = -100
    verdict = jb.certify(old, new, [{"input_ids": tokens, "labels": labels}])
    before, after = (
        [nn.functional.cross_entropy(model.weight[tokens[i]], labels[i]).item() for i in range(5)]
        for model in (old, new)
    )
    assert verdict.examples == 5
    assert verdict.low == pytest.approx(certify_losses(before, after).low, abs=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *[({"delta": delta}, "between 0 and 1") for delta in (0, 1, 95, math.nan, "0.05", None)],
        *[({"bound": bound}, "positive, finite") for bound in (0, -1, math.inf, True)],
        ({"bound": 1}, r"outside \[0, 1\]"),
        ({"bound": 1, "loss_fn": lambda *pair: -brier(*pair)}, "outside"),
        ({"loss_fn": nn.CrossEntropyLoss()}, "one loss an example"),
        ({"batches": []}, "no examples"),
        ({"batches": DATA[:1].batches()}, "at least 2"),
        ({"batches": [(DATA.x, torch.full((300,), -100))]}, "every label"),
        ({"batches": [(DATA.x * math.nan, DATA.y)]}, "NaN"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        jb.certify(*models(), **{"batches": DATA.batches()} | options)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ([], [], "at least 2"),
        ([1, 2], [1], "one length"),
        (0.3, 0.2, "vectors"),
        ([1, math.inf], [1, 1], "infinite"),
        (["a", "b"], [1, 1], "numbers"),
    ],
)
def test_bad_losses_are_named(old, new, message):
    with pytest.raises(ValueError, match=message):
        certify_losses(old, new)
