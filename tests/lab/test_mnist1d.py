import random

import numpy as np
import pytest
import torch

from jumpboard.lab import mnist1d
from jumpboard.lab.mnist1d import SignalData, draw
from jumpboard.lab.workspace import Workspace


@pytest.fixture
def workspace(tmp_path):
    return Workspace(torch.device("cpu"), tmp_path)


def test_a_draw_is_balanced_standardised_and_leaves_the_global_generators_alone():
    python_state, numpy_state = random.getstate(), np.random.get_state()[1].copy()
    examples = draw(50)
    assert random.getstate() == python_state and (np.random.get_state()[1] == numpy_state).all()
    assert examples.x.shape == (50, 40) and examples.y.bincount().tolist() == [5] * 10
    assert examples.x.std(correction=0).item() == pytest.approx(1)


def test_every_small_sample_is_disjoint_from_the_others(workspace):
    rows = torch.cat([SignalData("toy1d", 60, sample).load(workspace).train.x for sample in range(15)])
    assert len(rows.unique(dim=0)) == 15 * 60


def test_the_parts_and_the_samples_are_disjoint_and_small_samples_lie_in_large_ones(workspace):
    first, small, other = (SignalData("toy1d", *at).load(workspace) for at in [(200, 0), (20, 0), (200, 1)])
    rows = torch.cat([part.x for part in [*first, other.train]])
    assert len(rows.unique(dim=0)) == len(rows)
    assert torch.equal(small.train.x, first.train.x[:20]) and torch.equal(other.test.x, first.test.x)


def test_the_draw_is_read_from_the_cache_and_made_again_if_that_is_damaged(workspace, monkeypatch):
    def load():
        mnist1d._cached.cache_clear()
        return SignalData("mnist1d", 4).load(workspace).test.x

    drawn = []
    monkeypatch.setitem(mnist1d.COUNTS, "mnist1d", (4, 10, 10, 10))
    monkeypatch.setattr(mnist1d, "draw", lambda count: drawn.append(count) or draw(count))
    first = load()
    assert torch.equal(load(), first) and drawn == [50]
    (workspace.cache / "data" / "mnist1d.npz").write_bytes(b"PK half a file")
    assert torch.equal(load(), first) and drawn == [50, 50]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: SignalData("mnist", 10), "no data set"),
        (lambda: SignalData("mnist1d", 16_001), "16,000"),
        (lambda: SignalData("mnist1d", 10_000, sample=5), "below 5"),
        (lambda: SignalData("mnist1d", 1000, sample=80), "below 80"),
        (lambda: draw(15), "ten classes"),
        (lambda: draw(10**12), "limit"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
