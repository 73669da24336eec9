import math
from decimal import Decimal, localcontext

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import toeplitz

import jumpboard as jb

alphas = st.floats(0.01, 0.99)
covariances = st.sampled_from(["fgn", "power_law"])

# At α = 0.4: Var S_L for L = 8, 64 and 1,024, and the exponent fitted over L = 16, 32, ..., 512.
REFERENCE = {
    ("power_law", 1): ([41.92601322204841, 1446.1666155744963, 133396.73248042783], 0.827837906057623),
    ("power_law", 2): ([29.18334665092695, 608.1013902661875, 24053.082168008394], 0.6871240280040668),
    ("fgn", 1): ([27.857618025475972, 776.0468820533241, 65536.0], 0.8),
    ("fgn", 2): ([15.630824881989582, 220.75723977460842, 6878.814621354921], 0.6262021596438264),
}


@pytest.mark.parametrize(("covariance", "q"), REFERENCE)
def test_reference_variances_and_fitted_exponents(covariance, q):
    variances, exponent = REFERENCE[covariance, q]
    assert [jb.hermite.sum_variance(depth, 0.4, q, covariance) for depth in (8, 64, 1024)] == pytest.approx(
        variances, rel=1e-9
    )
    depths = 2 ** np.arange(4, 10)
    logs = np.log([jb.hermite.sum_variance(depth, 0.4, q, covariance) for depth in depths])
    assert np.polyfit(np.log(depths), logs, 1)[0] / 2 == pytest.approx(exponent, rel=1e-9)


@given(st.integers(1, 3000), alphas)
def test_fractional_noise_sums_to_an_exact_power(depth, alpha):
    assert jb.hermite.sum_variance(depth, alpha, 1) == pytest.approx(depth ** (2 - alpha), rel=1e-11)


@given(st.integers(1, 40), alphas, st.integers(1, 5), covariances)
def test_the_variance_is_the_sum_of_the_covariance_matrix(depth, alpha, q, covariance):
    matrix = toeplitz(jb.hermite.correlation(depth, alpha, covariance).numpy())
    assert np.linalg.eigvalsh(matrix).min() > 0
    assert jb.hermite.sum_variance(depth, alpha, q, covariance) == pytest.approx((matrix**q).sum())


@pytest.mark.parametrize("lag", [1, 2, 3, 100_000])
def test_fractional_noise_keeps_its_digits_at_any_lag(lag):
    with localcontext(prec=50):
        k, power = Decimal(lag), Decimal("1.6")
        exact = ((k + 1) ** power - 2 * k**power + (k - 1) ** power) / 2
    assert jb.hermite.correlation(lag + 1, 0.4)[lag].item() == pytest.approx(float(exact), rel=1e-13)


@pytest.mark.parametrize(("alpha", "q"), [(0.4, 1), (0.2, 2), (0.1, 3), (0.8, 2), (0.6, 5)])
def test_the_critical_exponent_is_the_growth_of_long_sums(alpha, q):
    ratio = jb.hermite.sum_variance(2**17, alpha, q) / jb.hermite.sum_variance(2**16, alpha, q)
    assert math.log2(ratio) / 2 == pytest.approx(jb.hermite.critical_exponent(alpha, q), abs=1e-3)


@pytest.mark.parametrize(("covariance", "limit"), [("power_law", 3.571531), ("fgn", 1.082131)])
def test_short_memory_has_a_variance_in_proportion_to_depth(covariance, limit):
    assert jb.hermite.sum_variance(2**20, 0.8, 2, covariance) / 2**20 == pytest.approx(limit, rel=1e-3)


@pytest.mark.parametrize("alpha", [0, 1, -0.2, 1.5, math.nan, "0.4", None])
def test_alpha_outside_the_unit_interval_is_refused(alpha):
    with pytest.raises(ValueError, match="alpha must lie strictly between 0 and 1"):
        jb.hermite.critical_exponent(alpha, 1)


@pytest.mark.parametrize("q", [0, -1, 1.5, True, 10**6])
def test_a_bad_rank_is_refused(q):
    with pytest.raises(ValueError, match="Hermite rank q must be a whole number from 1"):
        jb.hermite.sum_variance(8, 0.4, q)


def test_a_bad_depth_or_covariance_is_refused():
    for depth in (0, 10**12):
        with pytest.raises(ValueError, match="depth must be a whole number"):
            jb.hermite.sum_variance(depth, 0.4, 1)
    for covariance in ("fbm", np.eye(8)):
        with pytest.raises(ValueError, match="power_law"):
            jb.hermite.sum_variance(8, 0.4, 1, covariance)
