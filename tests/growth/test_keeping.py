import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from jumpboard.growth.plumbing import keeping
from jumpboard.growth.plumbing.batches import Batch


def filled(sizes, extras=lambda at: {}, width=lambda at: 2):
    """Every example's input, target and note is its running number. Multiples of five do not count."""
    kept = keeping.Kept()
    for at, y in enumerate(torch.arange(sum(sizes)).split(sizes)):
        batch = Batch((y[:, None].repeat(1, width(at)),), extras(at), y, len(y))
        kept.offer(batch, (y % 5 > 0).numpy(), y[:, None].numpy())
    return kept


@given(st.lists(st.integers(2, 9), min_size=1, max_size=8), st.integers(1, 4))
def test_the_examples_handed_out_are_those_of_the_notes(sizes, stride):
    kept = filled(sizes)
    numbers = np.arange(0, len(kept.notes), stride)
    batches = kept.batches(numbers)
    assert kept.notes[:, 0].tolist() == [number for number in range(sum(sizes)) if number % 5]
    assert torch.cat([batch.targets for batch in batches]).tolist() == kept.notes[numbers, 0].tolist()
    for batch in batches:
        assert torch.equal(batch.args[0][:, 1], batch.targets)
        assert batch.size == len(batch.targets) <= max(sizes)


def test_only_batches_that_are_alike_are_joined():
    def count(**options):
        return len(filled([5] * 4, **options).batches(np.arange(0, 16, 4)))

    assert count() == count(extras=lambda at: {"task": "a"}) == 1
    assert count(width=lambda at: 2 + at // 2) == count(extras=lambda at: {"task": "aabb"[at]}) == 2
    assert count(extras=lambda at: {"shared": torch.eye(3)}) == 4


def test_a_long_stream_is_thinned_evenly(monkeypatch):
    monkeypatch.setattr(keeping, "KEPT_BYTES", 2000)
    batches = np.unique(filled([5] * 1000).notes // 5)
    assert 5 < len(batches) < 14 and len(set(np.diff(batches))) == 1 and batches[-1] > 850
