import copy
import gc
import itertools
import weakref

import numpy as np
import pytest
import torch
from matplotlib import pyplot as plt
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

import jumpboard as jb
from jumpboard.growth import fitting
from jumpboard.growth.contest import lead_interval
from jumpboard.growth.plumbing import storing
from jumpboard.growth.plumbing.losses import mean_loss
from jumpboard.growth.temperature import refit_temperature
from jumpboard.lab.examples import Examples
from jumpboard.lab.losses import brier
from tests.growth.helpers import Net, built

X = torch.randn(1500, 2, generator=torch.Generator().manual_seed(0))
NOISE = torch.randn(1500, generator=torch.Generator().manual_seed(1))


def linear(outputs=2):
    return built(lambda: nn.Sequential(nn.Linear(2, 8), nn.Linear(8, outputs)))


def three_parts(y):
    return [part.batches(250) for part in Examples(X, y).split(500, 500)]


@pytest.fixture(autouse=True)
def short_default(monkeypatch):
    monkeypatch.setattr(fitting, "STEPS", 60)
    monkeypatch.setattr(fitting, "PILOT_STEPS", 20)


@pytest.mark.parametrize(("seed_noise", "example_noise"), [(1, 0.1), (0, 1), (0.1, 1)])
def test_the_interval_covers_training_noise_and_test_noise(seed_noise, example_noise):
    random = np.random.default_rng(0)
    tables = random.normal(0, seed_noise, (2000, 3, 1)) + random.normal(0, example_noise, (2000, 1, 100))
    _, low, high = np.array([lead_interval(table) for table in tables]).T
    assert 0.935 < np.mean((low < 0) & (high > 0)) < 0.999


def test_a_linear_model_needs_a_block_for_xor(capsys):
    model, state = linear(), torch.get_rng_state()
    weights, data = copy.deepcopy(model.state_dict()), three_parts((X.prod(1) > 0).long())
    outcome = jb.trial(model, *map(iter, data))
    assert outcome.depth_helps and capsys.readouterr().out.startswith("Keep the block after '0'")
    table = outcome.table
    assert list(table.index) == ["old", "temperature only", "more training", "grown", "twice the training"]
    assert outcome.gain == pytest.approx(table.loss["more training"] - table.loss["grown"])
    assert table.accuracy["grown"] > 0.85 and table.parameters["grown"] - table.parameters["old"] == 136
    loss = functional.cross_entropy(
        outcome.model(X[1000:]) / outcome.temperature, (X[1000:].prod(1) > 0).long()
    )
    assert np.isclose(outcome.runs.loss[outcome.runs.arm == "grown"], loss.item(), 1e-4).any()
    torch.testing.assert_close(model.state_dict(), weights, rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), state)
    plt.close(outcome.plot().figure)


def test_a_linear_law_needs_none_and_both_arms_train_alike():
    seen = []

    def fit(model, batches, seed):
        seen.append((seed, torch.rand(1).item()))
        optimiser = torch.optim.SGD(model.parameters(), 0.05)
        for x, y in batches * 40:
            optimiser.zero_grad()
            functional.mse_loss(model(x), y).backward()
            optimiser.step()

    data = three_parts((X.sum(1) + NOISE)[:, None])
    outcome = jb.trial(linear(1), *data, fit=fit, loss_fn=nn.MSELoss(reduction="none"))
    assert not outcome.depth_helps and not jb.added_blocks(outcome.model)
    assert len(set(seen)) == 3 and all(seen.count(pair) >= 2 for pair in seen)
    assert outcome.table.accuracy.isna().all() and (outcome.runs.temperature == 1).all()


def adam(epochs, rate):
    def fit(model, batches, seed):
        optimiser = torch.optim.Adam(model.train().parameters(), rate)
        for x, y in batches * epochs:
            optimiser.zero_grad()
            functional.cross_entropy(model(x.to(model[0].weight.dtype)).float(), y).backward()
            optimiser.step()

    return fit


LOGISTIC = three_parts((2 * X[:, 0] - X[:, 1] + NOISE > 0).long())
XOR = three_parts((X.prod(1) > 0).long())


@pytest.mark.parametrize("epochs", [3, 10, 30])
def test_a_block_that_only_speeds_up_unfinished_training_gets_no_credit(epochs):
    outcome = jb.trial(linear(), *LOGISTIC, fit=adam(epochs, 1e-3))
    assert not outcome.depth_helps and not jb.added_blocks(outcome.model)
    assert outcome.low <= 0 or outcome.advice.startswith("Train on first")


def scramble(model, _, seed):
    for weight in model.parameters():
        weight.data = torch.randn(weight.shape)


def only_old_weights(model, batches, seed):
    for block in jb.added_blocks(model).values():
        block.requires_grad_(False)
    adam(2, 0.01)(model, batches, seed)


@pytest.mark.parametrize(
    ("fit", "dtype", "cause"),
    [
        (lambda *_: None, torch.float32, "changed no weight"),
        (only_old_weights, torch.float32, "left the new block untrained"),
        (adam(5, 1e-4), torch.bfloat16, "rounding in half precision"),
        (scramble, torch.float32, "harmed both arms"),
    ],
)
def test_a_fit_that_fails_is_named_as_the_cause(fit, dtype, cause):
    model = linear()
    adam(20, 0.02)(model, LOGISTIC[0], 0)
    outcome = jb.trial(model.to(dtype), *LOGISTIC, fit=fit, seeds=2)
    assert not outcome.depth_helps and outcome.advice.startswith("Mend the fit") and cause in outcome.advice


def test_the_default_fit_trains_a_float16_model():
    outcome = jb.trial(linear().half(), *LOGISTIC, seeds=2)
    assert outcome.table.loss["more training"] < 0.4 and not outcome.depth_helps
    assert outcome.model[0].weight.dtype == torch.float16


@pytest.mark.parametrize("fit", [None, adam(3, 0.01)], ids=["default", "own"])
def test_frozen_layers_keep_their_weights_and_statistics(fit):
    model = built(lambda: nn.Sequential(nn.Linear(2, 8), nn.BatchNorm1d(8), nn.Linear(8, 8), nn.Linear(8, 2)))
    model[:2].requires_grad_(False)
    kept = jb.trial(model, *XOR, fit=fit, seeds=2, sites=["2"]).model
    torch.testing.assert_close(kept[:2].state_dict(), model[:2].state_dict(), rtol=0, atol=0)
    assert not torch.equal(kept[3].weight, model[3].weight) and not kept[1]._forward_pre_hooks


@pytest.mark.parametrize("head", ["free", "frozen", "tied"])
def test_the_model_to_keep_scores_what_the_table_says(head):
    model = built(
        lambda: nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 32), nn.ReLU(), nn.Linear(32, 2), nn.Linear(2, 2))
    )
    model[4].requires_grad_(head != "frozen")
    if head == "tied":
        model[4].weight = model[0].weight
    few = [tuple(part[:30] for part in LOGISTIC[0][0])]
    adam(200, 0.02)(model, few, 0)
    outcome = jb.trial(model, few, *LOGISTIC[1:], fit=adam(20, 0.01), seeds=2)
    assert outcome.temperature == 1 and outcome.runs.temperature[1] > 2
    assert np.isclose(outcome.runs.loss, mean_loss(outcome.model, LOGISTIC[2]), 1e-5).any()
    assert ("refitted_loss" in outcome.table) == (head != "free")


def test_it_uses_the_models_own_block_and_says_how_to_rebuild():
    data = [
        part.batches(100)
        for part in Examples(functional.pad(X, (0, 3)), (X.prod(1) > 0).long()).split(500, 500)
    ]
    model = built(Net, depth=1)
    model.blocks.requires_grad_(False)[0].branch[-1].weight.zero_()
    outcome = jb.trial(model, *data, seeds=3)
    assert outcome.depth_helps and "one more block after 'blocks.0'" in outcome.rebuild
    Net(depth=2).load_state_dict(outcome.model.state_dict())


@pytest.mark.parametrize("failure", [RuntimeError, KeyboardInterrupt])
def test_a_failure_keeps_the_finished_runs_and_few_models_are_alive(failure):
    seen = weakref.WeakSet()

    def fit(model, batches, seed):
        seen.add(model)
        gc.collect(0)
        assert len(seen) <= 5
        if seed == 6:
            raise failure
        adam(20, 0.02)(model, batches, seed)

    with pytest.raises(failure) as caught:
        jb.trial(linear(), *XOR, fit=fit, seeds=8)
    assert caught.value.outcome.runs.seed.max() == 5 and caught.value.outcome.depth_helps


def test_a_stream_that_can_be_read_once_loses_no_batch():
    class Once(IterableDataset):
        def __init__(self, items):
            self.items = iter(items)

        def __iter__(self):
            yield from self.items

    streams = [DataLoader(Once(part), batch_size=None) for part in XOR]
    one, other = (jb.trial(linear(), *data, fit=adam(2, 0.01), seeds=2).table.loss for data in (streams, XOR))
    assert one.equals(other)


def test_what_does_not_fit_in_memory_is_read_back_from_disk(monkeypatch):
    monkeypatch.setattr(storing, "STORED_BYTES", 5000)
    frozen = storing.Frozen(DataLoader(TensorDataset(X, NOISE), 100, shuffle=True))
    first, second = (torch.cat([batch.targets for batch in frozen]) for _ in range(2))
    assert torch.equal(first, second) and torch.equal(first.sort().values, NOISE.sort().values)
    with pytest.raises(ValueError, match="Pass fewer"):
        storing.Frozen(itertools.repeat(XOR[0][0]))


def test_a_temperature_is_fitted_to_logits_and_to_nothing_else():
    y = torch.bernoulli(X[:, 0].sigmoid(), generator=torch.Generator().manual_seed(2))
    logits, identity = X * torch.tensor([3.0, 0]), nn.Identity()
    logistic = (
        [(logits[:, 0], y)],
        lambda z, y: functional.binary_cross_entropy_with_logits(z, y, reduction="none"),
    )
    for data, loss_fn in ([(logits, 1 - y.long())], None), ([(logits, 1 - y.long())], brier), logistic:
        assert refit_temperature(identity, data, loss_fn).temperature == pytest.approx(3, rel=0.15)
    assert (
        refit_temperature(identity, [(logits.log_softmax(1), y.long())], nn.NLLLoss(reduction="none")) is None
    )
    assert refit_temperature(identity, [(logits[:, 0].sigmoid(), y)], nn.BCELoss(reduction="none")) is None


TRAIN, HELD_OUT, TEST = three_parts((X[:, 0] > 0).long())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seeds": 1}, "2 to 100"),
        ({"seeds": 10**9}, "2 to 100"),
        ({"fit": "adam"}, "fit must be a function"),
        ({"test": TRAIN}, "three different"),
        ({"test": []}, "no examples"),
        ({"test": list(TRAIN)}, "overlap: 100%"),
        ({"test": [(x + 1e-4, y) for x, y in TRAIN]}, "overlap"),
        ({"test": [(X[-5:], TEST[0][1][:5])]}, "at least 8"),
        ({"train": [*TRAIN, (X[:4] * torch.nan, TRAIN[0][1][:4])]}, "batch 2 of train.*NaN"),
        ({"train": [*TRAIN, (X[:4], TRAIN[0][1][:4] + 7)]}, "batch 2 of train.*2 classes"),
        ({"groups": range(7)}, "groups is a pair"),
        ({"groups": (range(500), range(499))}, "In test: groups needs one label"),
        ({"model": linear().requires_grad_(False)}, "frozen"),
        (
            {"fit": lambda model, *_: model.apply(lambda m: m.register_forward_hook(lambda *a: a[2] / 0))},
            "diverged",
        ),
    ],
)
def test_bad_input(change, message):
    with pytest.raises(ValueError, match=message):
        jb.trial(**{"model": linear(), "train": TRAIN, "held_out": HELD_OUT, "test": TEST} | change)
