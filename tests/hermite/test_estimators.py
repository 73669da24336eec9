import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from jumpboard import hermite

ESTIMATORS = [hermite.estimate_correlation, hermite.estimate_decay, hermite.estimate_exponent]


def test_intervals_cover_the_truth_as_often_as_they_say():
    lags = [1, 2, 4, 8]
    decay = -np.polyfit(np.log(lags), hermite.correlation(16, 0.4)[lags].log().numpy(), 1)[0]
    trials = hermite.sample(400 * 200, 16, 0.4, 1).reshape(400, 200, 16)
    for estimator, truth in zip(ESTIMATORS, [2**0.6 - 1, decay, 0.8], strict=True):
        estimates = [estimator(z, level=0.9) for z in trials]
        assert 0.85 < np.mean([estimate.low < truth < estimate.high for estimate in estimates]) < 0.95


def test_the_correlation_has_no_bias_at_depth_eight():
    estimate = hermite.estimate_correlation(hermite.sample(20_000, 8, 0.4, 1, "power_law"))
    assert estimate.value == pytest.approx(0.757858, abs=0.006)


def test_rank_two_doubles_the_decay_and_fits_the_exact_finite_exponent():
    z = hermite.sample(3_000, 512, 0.4, 2)
    assert hermite.estimate_decay(z, [4, 8, 16]).value == pytest.approx(0.8, abs=0.05)
    assert hermite.estimate_exponent(z, 2 ** torch.arange(4, 10)).value == pytest.approx(0.6262, abs=0.01)


def test_independent_layers_have_exponent_one_half_and_no_decay_to_fit():
    z = np.random.default_rng(0).normal(size=(2_000, 100))
    assert hermite.estimate_exponent(z).value == pytest.approx(0.5, abs=0.02)
    with pytest.raises(ValueError, match="may be independent"):
        hermite.estimate_decay(z)


@settings(max_examples=15)
@given(st.floats(1e-6, 1e6), st.floats(-10, 10), st.sampled_from(ESTIMATORS))
def test_scale_and_layer_means_change_nothing(scale, trend, estimator):
    z = hermite.sample(100, 16, 0.3, 1, dtype=torch.float64)
    moved = (scale * (z + trend * torch.arange(16))).requires_grad_()
    assert estimator(moved) == pytest.approx(estimator(z))


def test_sequences_centred_by_their_own_means_are_noticed():
    z = hermite.sample(100, 64, 0.4, 1)
    with pytest.raises(ValueError, match="its own mean"):
        hermite.estimate_exponent(z - z.mean(1, keepdim=True))


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_bad_sequences_are_refused(estimator):
    z = hermite.sample(20, 8, 0.4, 1)
    cases = {
        "independent sequences": z[0],
        "not finite": z / 0,
        "the same": z * 0,
        "one tensor": [[1], [1, 2]],
    }
    for message, bad in cases.items():
        with pytest.raises(ValueError, match=message):
            estimator(bad)
    with pytest.raises(ValueError, match="level"):
        estimator(z, level=95)
    with pytest.raises(ValueError, match="whole number from 1"):
        estimator(z, 9)
