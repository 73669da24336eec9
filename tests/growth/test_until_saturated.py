import copy

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import jumpboard as jb
from jumpboard.growth import bias_block, grow_until_saturated, until_saturated
from jumpboard.growth.plumbing.storing import Frozen
from jumpboard.lab.examples import Examples
from jumpboard.lab.mlp import MLP
from jumpboard.lab.recipe import Recipe
from jumpboard.lab.seeding import seeded
from jumpboard.lab.teachers import Teacher
from jumpboard.lab.trainer import train

TEACHER = Teacher(features=4)
TRAIN, HELD_OUT = TEACHER.sample(400, seed=0).batches(400), TEACHER.sample(600, seed=1)


def student():
    return MLP(4, 8, 2).build(3)


def descend(model, steps=5, rate=0.1):
    for _ in range(steps):
        model.zero_grad()
        nn.functional.cross_entropy(model(TRAIN[0][0]), TRAIN[0][1]).backward()
        with torch.no_grad():
            for parameter in model.parameters():
                parameter -= rate * parameter.grad


def shifted_regression(shift, seed, rate=0.0):
    """y = x + shift + noise, and a model that predicts x: one bias block saturates it."""
    model = nn.Sequential(nn.Linear(2, 2, bias=False))
    nn.init.eye_(model[0].weight)
    with seeded(seed):
        x, noise = torch.randn(2, 5000, 2)
    sample, held_out = Examples(x, x + shift + noise).split(4800)
    options = {"loss_fn": lambda z, y: (z - y).square().sum(1), "sites": iter(["0"]), "block": bias_block}

    def fit(model):
        (model(sample.x) - sample.y).square().mean().backward()
        torch.optim.SGD(model.parameters(), rate).step()

    return grow_until_saturated(model, sample.batches(4800), held_out.batches(), fit, seed=seed, **options)


def test_stops_once_the_signal_is_used_up():
    growth = shifted_regression(shift=2.0, seed=0, rate=0.1)
    (block,) = jb.added_blocks(growth.model).values()
    assert growth.saturated
    assert block.project.weight.flatten().tolist() == pytest.approx([2, 2], abs=0.1)
    assert shifted_regression(shift=2.0, seed=0, rate=0.0).outcome == "not trained"


def test_a_trained_block_finds_the_parity_that_random_features_miss():
    with seeded(0):
        x, model = torch.randn(6000, 5), nn.Sequential(nn.Linear(5, 40, bias=False), nn.Linear(40, 2))
    seen, held_out = Examples(x, (x[:, :4].prod(1) > 0).long()).split(5000)
    recipe = Recipe(epochs=30, batch_size=250, optimiser="adam", learning_rate=0.02)

    def fit(start):
        return train(start, seen, recipe).model

    growth = grow_until_saturated(fit(model), seen.batches(), held_out.batches(), fit, max_blocks=1)
    assert growth.reports[0].best is None
    assert growth.rounds.held_out_loss[1] < 0.7 * growth.rounds.held_out_loss[0]


def test_a_signal_that_one_share_misses_is_not_called_saturation():
    outcomes = [shifted_regression(shift=0.25, seed=seed) for seed in range(10)]
    stopped = [growth.outcome for growth in outcomes if len(growth.rounds) == 1]
    assert len(stopped) >= 3 and set(stopped) == {"too little data"}


def test_a_saturated_model_rarely_grows():
    grew = [len(shifted_regression(shift=0.0, seed=seed, rate=0.1).rounds) > 1 for seed in range(60)]
    assert sum(grew) <= 9  # at a rate of 6%, more has probability 0.003


def test_training_loss_falls_and_nothing_of_the_callers_changes():
    model = student()
    weights, state = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    growth = grow_until_saturated(model, iter(TRAIN), HELD_OUT.batches(), descend, max_blocks=1)
    assert len(jb.added_blocks(growth.model)) == 1 and growth.rounds.kept[0] == "trained"
    assert growth.rounds.train_loss[1] < growth.rounds.train_loss[0] - growth.rounds.delta_erm[0]
    assert growth.outcome == "max_blocks" and growth.unspent == []
    torch.testing.assert_close(model.state_dict(), weights, rtol=0, atol=0)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("rate", [-0.5, float("nan")])
def test_harmful_training_falls_back_to_the_jumpboard(rate):
    growth = grow_until_saturated(
        student(), TRAIN, HELD_OUT.batches(), lambda model: descend(model, rate=rate), max_blocks=2
    )
    assert set(growth.rounds.kept.dropna()) == {"jumpboard"}
    assert (growth.rounds.train_loss.diff().dropna() < 0).all()


def test_no_held_out_example_is_seen_twice(monkeypatch):
    seen = []

    def recording_probe(model, share, **options):
        seen.append(share)
        return jb.probe(model, share, **options)

    monkeypatch.setattr(until_saturated, "probe", recording_probe)
    loader = DataLoader(TensorDataset(HELD_OUT.x, HELD_OUT.y), batch_size=64, shuffle=True)
    with seeded(0):
        growth = grow_until_saturated(student(), TRAIN, loader, lambda m: descend(m, 40), max_blocks=5)
    seen.pop()  # the last look, at everything, only names the outcome
    assert len(seen) > 1 and growth.unspent and set(growth.rounds.examples) == {100}
    firsts = torch.cat([x[:, 0] for share in [*seen, growth.unspent] for x, _ in share])
    assert torch.equal(firsts.sort().values, HELD_OUT.x[:, 0].sort().values)


def test_dict_batches_sorted_by_class_give_mixed_shares():
    examples = HELD_OUT[HELD_OUT.y.argsort()]
    held_out = [{"x": x, "labels": y} for x, y in examples.batches(50)]
    growth = grow_until_saturated(student(), TRAIN, held_out, descend, max_blocks=1)
    assert growth.rounds.examples.tolist() == [300, 300]
    for share in until_saturated._deal(until_saturated._Share(Frozen(held_out), None), 3, seed=0):
        assert min(len(y) for _, y in share.batches) > 1
        assert torch.cat([y for _, y in share.batches]).unique().tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"max_blocks": 0}, "max_blocks must"),
        ({"max_blocks": 100}, "lower max_blocks"),
        ({"fit": None}, "fit must be a function"),
        ({"fit": lambda model: 0.5}, "fit must return"),
        ({"held_out": TRAIN}, "not trained on"),
        ({"held_out": []}, "no examples"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises(ValueError, match=message):
        grow_until_saturated(student(), TRAIN, **{"held_out": HELD_OUT.batches(), "fit": descend} | change)
