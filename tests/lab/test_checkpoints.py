"""The cache of trained networks: shared, resumable, and never answering for other code."""

import errno
import os
from dataclasses import replace

import pytest
import torch
from torch import nn

from jumpboard import lab
from jumpboard.lab import checkpoints, resuming, runner
from jumpboard.lab.examples import Examples
from jumpboard.lab.locks import claimed
from jumpboard.lab.loop import Job, Loop
from jumpboard.lab.losses import brier
from jumpboard.lab.recipe import Recipe
from jumpboard.lab.seeding import seeded
from jumpboard.lab.store import own_store
from jumpboard.lab.teachers import Teacher
from jumpboard.lab.workspace import OutOfTime, Workspace

EXAMPLES, RECIPE = Teacher().sample(40), Recipe(epochs=4, batch_size=10)


def network(last=nn.Linear, rate=0.5):
    with seeded(0):
        return nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Dropout(rate), last(8, 3))


@pytest.fixture(autouse=True)
def workspace():
    with (workspace := Workspace(torch.device("cpu"))).activated():
        yield workspace


@pytest.fixture
def updates(monkeypatch):
    steps, update = [], Loop.update
    monkeypatch.setattr(Loop, "update", lambda loop: steps.append(int(loop.step)) or update(loop))
    return steps


def assert_same(one, other):
    torch.testing.assert_close(one.state_dict(), other.state_dict(), rtol=0, atol=0)


def test_stops_on_the_way_cost_nothing_and_the_end_is_shared(updates):
    direct = lab.train(network(), EXAMPLES, RECIPE, seed=3).model
    updates.clear()
    early, late, again = (lab.trained(network(), EXAMPLES, RECIPE, 3, until=share) for share in (0.4, 1, 1))
    assert updates == [*range(6), 0, *range(6, 16)]  # one rehearsal comes between
    assert_same(late, direct)
    assert_same(again, direct)
    assert not late.training and not torch.equal(early[0].weight, late[0].weight)


@pytest.mark.parametrize("optimiser", ["sgd", "adam"])
@pytest.mark.parametrize(("stop", "repeated"), [(KeyboardInterrupt, 2), (OutOfTime, 0)])
def test_a_stopped_training_goes_on_and_ends_with_the_same_weights(
    monkeypatch, workspace, optimiser, stop, repeated
):
    recipe = replace(RECIPE, optimiser=optimiser)
    whole, updates, update = lab.train(network(), EXAMPLES, recipe).model, [], Loop.update

    def counted(loop):
        updates.append(int(loop.step))
        update(loop)
        if len(updates) == 10 and stop is KeyboardInterrupt:
            raise stop

    def measure(*_):
        assert_same(lab.trained(network(), EXAMPLES, recipe), whole)
        return {}

    monkeypatch.setattr(resuming, "TRAINING_PER_SAVING", 0)
    monkeypatch.setattr(Loop, "update", counted)
    monkeypatch.setattr(
        Workspace, "is_out_of_time", property(lambda w: w.deadline == 1e20 and len(updates) == 10)
    )
    plan = lab.plan(None, None)
    tasks = lab.Experiment("one", measure, laptop=plan, gpu=plan).tasks("laptop", "full", own_store())
    stopped = runner.carry_out(tasks, replace(workspace, deadline=1e20))
    assert "the training in progress is saved" in stopped.sentence(tasks, "rerun")
    assert runner.carry_out(tasks, workspace).finished == 1
    assert updates[11:] == list(range(10 - repeated, 16))
    assert [path.name for path in workspace.cache.glob("checkpoints/*/*.pt")] == ["16.pt"]


def test_whatever_changes_the_weights_changes_the_key():
    def head(sign):
        class Head(nn.Linear):
            def forward(self, z):
                return sign * super().forward(z)

        return Head

    other = Examples(EXAMPLES.x.clone(), EXAMPLES.y)
    other.x[17, 2] += 1
    changes = [
        {},
        {"seed": 4},
        {"examples": other},
        {"recipe": replace(RECIPE, momentum=0.5)},
        {"loss_fn": brier},
    ]
    changes += [{"model": x} for x in (network(rate=0.1), network(head(1)), network(head(-1)))]
    jobs = [replace(Job(network(), EXAMPLES, RECIPE), **change) for change in changes]
    assert len({checkpoints._fingerprint(job, False) for job in jobs}) == len(jobs)


def test_a_divergence_is_recorded_as_the_result(workspace):
    def measure(*_):
        return {"weight": lab.trained(network(), EXAMPLES, replace(RECIPE, learning_rate=1e38))[0].weight}

    plan = lab.plan(None, None)
    assert lab.Experiment("one", measure, laptop=plan, gpu=plan).runs("laptop", 1).diverged.tolist() == [True]


@pytest.mark.parametrize("kept_bytes", [0, 3, 1000, None])
def test_a_damaged_checkpoint_is_trained_again(workspace, kept_bytes):
    first = lab.trained(network(), EXAMPLES, RECIPE)
    (path,) = workspace.cache.glob("checkpoints/*/*.pt")
    whole, bias = path.read_bytes(), first[3].bias.detach().numpy()
    path.write_bytes(
        whole.replace(bias.tobytes(), (-bias).tobytes()) if kept_bytes is None else whole[:kept_bytes]
    )
    with pytest.warns(UserWarning, match="damaged"):
        assert_same(lab.trained(network(), EXAMPLES, RECIPE), first)


def test_a_full_disk_leaves_no_half_checkpoint(workspace, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(ValueError, match=r"No space left.*JUMPBOARD_CACHE"):
        lab.trained(network(), EXAMPLES, RECIPE)
    assert [path.name for path in workspace.cache.glob("checkpoints/*/*")] == [".locks"]


def test_a_model_in_training_elsewhere_is_waited_for_and_not_repeated(workspace, updates):
    key = checkpoints._fingerprint(Job(network(), EXAMPLES, RECIPE), False)
    elsewhere = claimed([workspace.cache / "checkpoints" / key / "16.pt"], os.path.exists)
    with elsewhere, replace(workspace, deadline=0).activated(), pytest.raises(OutOfTime):
        lab.trained(network(), EXAMPLES, RECIPE)
    assert updates == []
