import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from jumpboard import hermite


def zeros(depth, *shape, **options):
    return [torch.zeros(shape, **options) for _ in range(depth)]


@pytest.mark.parametrize(("q", "exponent"), [(1, 0.8), (2, 0.6), (3, 0.5)])
def test_entries_follow_their_own_sequences(q, exponent):
    weights = [nn.Parameter(tensor) for tensor in zeros(16, 64, 32, 3, 3)]
    state = torch.get_rng_state()
    scale = hermite.correlated_(iter(weights), 0.4, q)
    sequences = torch.stack(weights, -1).flatten(0, -2).detach()
    assert scale == pytest.approx(16**-exponent)
    assert sequences.var().item() == pytest.approx(1 / 288, rel=0.06)
    assert hermite.estimate_correlation(sequences).value == pytest.approx(0.515717**q, abs=0.03)
    assert all(weight.requires_grad and weight.is_leaf for weight in weights)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("depth", [16, 256])
def test_the_scale_keeps_the_sum_of_the_branches_at_one(depth):
    weights = zeros(depth, 60, 60)
    scale = hermite.correlated_(weights, 0.4, std=1)
    assert (scale * sum(weights)).var().item() == pytest.approx(1, abs=0.08)


@settings(max_examples=15)
@given(st.integers(1, 7), st.integers(0, 2**64 - 1))
def test_groups_span_that_many_directions(groups, seed):
    weights = zeros(24, 7, 40)
    hermite.correlated_(weights, 0.4, groups=groups, seed=seed)
    assert torch.linalg.matrix_rank(torch.stack(weights).flatten(1)) == groups
    assert torch.linalg.matrix_rank(weights[0]) == 7  # the channels of a group are not copies of each other


def test_groups_keep_the_variance_and_the_correlation():
    weights = zeros(8, 8_000, 4)
    hermite.correlated_(weights, 0.4, groups=4_000, covariance="power_law")
    sequences = torch.stack(weights, -1)[::2, 0]
    assert sequences.var().item() == pytest.approx(1 / 4, rel=0.06)
    assert hermite.estimate_correlation(sequences).value == pytest.approx(0.757858, abs=0.02)


def test_any_precision_layout_or_view_gets_the_same_values():
    plain, half = zeros(3, 4, 5, 3, 3), zeros(3, 4, 5, 3, 3, dtype=torch.bfloat16)
    last = [tensor.to(memory_format=torch.channels_last) for tensor in plain]
    stacked = nn.Parameter(torch.zeros(3, 4, 5, 3, 3))
    for weights in (plain, half, last, list(stacked)):
        hermite.correlated_(weights, 0.4, seed=3)
    assert torch.equal(torch.stack(plain), torch.stack(last))
    assert torch.equal(torch.stack(plain), stacked)
    assert torch.equal(torch.stack(plain).bfloat16(), torch.stack(half))


@pytest.mark.parametrize("groups", [None, 1])
def test_scalar_gates(groups):
    gates = zeros(5)
    hermite.correlated_(gates, 0.4, std=2, groups=groups)
    assert torch.equal(torch.stack(gates).abs(), 2 * hermite.sample(1, 5, 0.4, 1)[0].abs())


@pytest.mark.parametrize(
    ("extra", "options", "message"),
    [
        (lambda first: torch.zeros(3, 4), {}, r"shape \(3, 4\).*one call for each stage"),
        (lambda first: first, {}, "share one tensor"),
        (lambda first: nn.Identity(), {}, "Identity, not a floating-point tensor"),
        (lambda first: first.long(), {}, "int64"),
        (lambda first: first.to("meta"), {}, "no values yet"),
        (lambda first: nn.LazyLinear(3).weight, {}, "no values yet"),
        (lambda first: 2 * nn.Parameter(first), {}, "computed from other parameters"),
        (torch.clone, {"groups": 4}, "groups must be a whole number from 1 to 3"),
        (torch.clone, {"std": -1}, "std"),
        (torch.clone, {"alpha": 1}, "alpha"),
        (torch.clone, {"q": 0}, "rank"),
    ],
)
def test_a_refused_call_changes_nothing(extra, options, message):
    first = torch.zeros(3, 3)
    with pytest.raises(ValueError, match=message):
        hermite.correlated_([first, extra(first)], **{"alpha": 0.4} | options)
    assert not first.any()


@pytest.mark.parametrize(
    ("tensors", "message"), [([], "no tensors"), (torch.zeros(3, 3), "single"), (zeros(3, 4), "Pass std")]
)
def test_what_is_not_a_stack_of_weights_is_refused(tensors, message):
    with pytest.raises(ValueError, match=message):
        hermite.correlated_(tensors, 0.4)
