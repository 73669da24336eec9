"""Examples that repeat, overlap or share their luck. `benchmarks.verdicts` measures the rates closely."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

import jumpboard as jb
from benchmarks.populations import DEPENDENT, draw, equally_good, teacher
from jumpboard.growth.copies import near_copies, refuse_overlap
from jumpboard.growth.dependence import spread_of
from jumpboard.growth.plumbing.batches import Batch
from jumpboard.growth.plumbing.sketches import sketch
from jumpboard.guarantees import certify_losses
from tests.growth.helpers import Net, built, cross_entropy, example_gradients, examples


@pytest.mark.parametrize("kind", DEPENDENT)
def test_certify_keeps_its_level_and_the_plain_mean(kind):
    (old, new), samples = equally_good(), [draw(kind, 800, seed) for seed in range(40)]
    verdicts = [jb.certify(old, new, [sample]) for sample in samples]
    assert sum(verdict.improved for verdict in verdicts) <= 6
    x, y = samples[0]
    assert verdicts[0].gain == pytest.approx(
        (cross_entropy(old(x), y) - cross_entropy(new(x), y)).mean().item(), abs=1e-6
    )
    blind = [certify_losses(cross_entropy(old(x), y), cross_entropy(new(x), y)) for x, y in samples]
    assert sum(v.improved or v.worse for v in blind) > 2 * sum(v.improved or v.worse for v in verdicts)


@pytest.mark.parametrize("kind", DEPENDENT)
def test_probe_keeps_its_level(kind):
    assert (
        sum(jb.probe(teacher(), [draw(kind, 800, seed)], seed=seed).best is not None for seed in range(12))
        <= 2
    )


def test_the_signal_is_the_mean_over_pairs_from_different_groups():
    model, (x, y) = built(Net).double(), examples(40, dtype=torch.float64)
    groups = np.arange(40) ** 2 // 110
    grown = jb.grow(model, "blocks.0", [(x, y)])
    g = example_gradients(grown, cross_entropy(grown(x), y))
    report = jb.probe(model, [(x, y)], groups=[f"patient {k}" for k in groups])
    assert report.table.signal["blocks.0"] == pytest.approx(
        (g @ g.T)[groups[:, None] != groups].mean().item()
    )
    assert (report.examples, report.groups) == (40, 14) and "14 independent groups" in " ".join(
        repr(report).split()
    )


@given(st.integers(2, 9), st.integers(3, 30))
def test_equal_groups_give_the_error_of_their_means(size, count):
    values = np.random.default_rng(size).normal(size=(count, 1)) + np.linspace(0, 0.01, size)
    spread = spread_of(values.ravel(), np.arange(count).repeat(size))
    assert (spread.error, spread.freedom) == pytest.approx((stats.sem(values.mean(1)), count - 1))


@pytest.mark.parametrize("bound", [None, 1])
def test_frequent_words_weigh_by_their_frequency_and_may_be_declared_independent(bound):
    words = torch.multinomial(
        1 / torch.arange(1.0, 101) ** 1.5, 2000, True, generator=torch.Generator().manual_seed(0)
    )
    common, rare = (
        nn.Embedding.from_pretrained(3.0 * functional.one_hot(right.long()))
        for right in (torch.arange(100) < 10, torch.arange(100) >= 10)
    )
    data = [(words, torch.ones_like(words))]
    options = {"bound": bound, "loss_fn": (lambda z, y: 1.0 * (z.argmax(1) != y)) if bound else None}
    unasked = jb.certify(common, rare, data, **options)
    assert unasked.gain < -0.5 and not unasked.improved and "groups=" in str(unasked)
    assert jb.certify(common, rare, data, groups=range(2000), **options).worse


def test_the_finite_sample_limit_holds_for_groups():
    random, groups = np.random.default_rng(0), np.arange(60).repeat(np.arange(60) % 9 + 1)
    errors = [(random.random((2, 60)) < 0.3)[:, groups] for _ in range(200)]
    assert sum(certify_losses(*pair, bound=1, groups=groups).improved for pair in errors) <= 10
    assert sum(certify_losses(*pair, bound=1).improved for pair in errors) > 25
    assert certify_losses(np.ones(len(groups)), errors[0][0], bound=1, groups=groups).improved


@pytest.mark.parametrize("kind", ["independent", "sorted by class"])
def test_independent_examples_are_seldom_grouped(kind):
    assert sum(jb.certify(*equally_good(), [draw(kind, 600, seed)]).groups < 600 for seed in range(30)) <= 4


@pytest.mark.parametrize("dimension", [1, 2, 5, 300])
def test_near_copies_are_found_and_close_neighbours_are_not(dimension):
    x = torch.randn(400, dimension, generator=torch.Generator().manual_seed(0))
    blobs = x + 30 * (torch.arange(400) % 3)[:, None]
    copies = x.repeat(3, 1) + 1e-5 * torch.randn(1200, dimension, generator=torch.Generator().manual_seed(1))
    found = [
        len(set(near_copies(sketch(Batch((each,), {}, None, len(each)))))) for each in (x, blobs, copies)
    ]
    assert min(found[:2]) >= 399 and found[2] == pytest.approx(400, abs=12)


def test_a_text_is_known_again_under_other_padding():
    ids = torch.randint(2, (50, 30), generator=torch.Generator().manual_seed(0))
    plain, padded = (
        sketch(
            Batch(
                (),
                {
                    "input_ids": functional.pad(ids, sides, value=1),
                    "attention_mask": functional.pad(ids * 0 + 1, sides),
                },
                None,
                50,
            )
        )
        for sides in ((0, 0), (4, 9))
    )
    assert np.array_equal(plain, padded) and len(np.unique(plain, axis=0)) == 50


def test_words_are_no_overlap_but_a_leak_or_a_copied_data_set_is():
    random = np.random.default_rng(0)
    table = random.normal(size=(5000, 32)).astype(np.float32)
    for _ in range(10):
        refuse_overlap({"a": table[random.zipf(1.3, 4000) % 5000], "b": table[random.zipf(1.3, 500) % 5000]})
        refuse_overlap({name: table[random.integers(300, size=600)] for name in "ab"})
    tiled = table[random.permutation(1200) % 300]
    for one, other in (table[:4000], table[3950:4500]), (tiled[:600], tiled[600:]):
        with pytest.raises(ValueError, match="overlap"):
            refuse_overlap({"a": one, "b": other})


@pytest.mark.parametrize(
    ("groups", "shuffle", "message"),
    [
        (range(47), False, "each of the 48"),
        ([None] * 48, False, "no label"),
        ([0, 1] * 24, False, "at least 8 independent"),
        (range(48), True, "shuffles"),
        (3, False, "got a int"),
    ],
)
def test_bad_groups(groups, shuffle, message):
    with pytest.raises(ValueError, match=message):
        jb.probe(built(Net), DataLoader(TensorDataset(*examples()), 16, shuffle), groups=groups)
