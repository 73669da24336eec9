import errno
import os
from dataclasses import replace

import pytest
import torch
from jumpboard.runs import checkpoints

from jumpboard.lab.checkpoints import checkpoint_path, train_missing, trained
from jumpboard.lab.datasets import ImageData
from jumpboard.lab.locks import claimed
from jumpboard.lab.recipe import Recipe
from jumpboard.lab.resnet import ResNet
from jumpboard.lab.spec import Spec
from jumpboard.lab.trainer import train
from jumpboard.lab.workspace import OutOfTime, Workspace

SPEC = Spec("one", 1, ResNet(8, 2), ImageData("toy10", 8), Recipe(steps=2, augment=True), seed=3)


@pytest.fixture
def workspace():
    return Workspace(torch.device("cpu"))


def test_studies_share_a_checkpoint_that_equals_direct_training(workspace, monkeypatch):
    train_missing([SPEC, SPEC], workspace)
    monkeypatch.setattr(checkpoints, "train_many", None)
    shared = trained(replace(SPEC, kind="other", revision=7, data=ImageData("toy10", 8, 16, 32)), workspace)
    direct = train(SPEC.model.build(10, 3), SPEC.data.load(workspace).train, SPEC.recipe, seed=3)
    torch.testing.assert_close(shared.model.state_dict(), direct.model.state_dict(), rtol=0, atol=0)
    assert torch.equal(shared.losses, direct.losses) and not shared.model.training


def test_whatever_changes_the_weights_changes_the_key(workspace):
    changes = [
        {},
        {"seed": 4},
        {"model": ResNet(8, 3)},
        {"data": ImageData("toy10", 9)},
        {"data": ImageData("toy100", 8)},
        {"recipe": Recipe(steps=2)},
    ]
    assert len({checkpoint_path(replace(SPEC, **change), workspace) for change in changes}) == len(changes)


@pytest.mark.parametrize("kept_bytes", [0, 3, 1000, None])
def test_a_damaged_checkpoint_is_trained_again(workspace, kept_bytes):
    losses, path = trained(SPEC, workspace).losses, checkpoint_path(SPEC, workspace)
    whole = path.read_bytes()
    flipped = whole.replace(losses.numpy().tobytes(), (-losses).numpy().tobytes())
    path.write_bytes(flipped if kept_bytes is None else whole[:kept_bytes])
    with pytest.warns(UserWarning, match="damaged"):
        assert torch.equal(trained(SPEC, workspace).losses, losses)
    assert path.stat().st_size == len(whole)


def test_a_full_disk_leaves_no_half_checkpoint(workspace, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(ValueError, match=r"No space left.*JUMPBOARD_CACHE"):
        trained(SPEC, workspace)
    assert [path.name for path in (workspace.cache / "checkpoints").iterdir()] == [".locks"]


def test_a_model_in_training_elsewhere_is_waited_for_and_not_repeated(workspace):
    path = checkpoint_path(SPEC, workspace)
    with claimed([path], 1, os.path.exists), pytest.raises(OutOfTime):
        train_missing([SPEC], workspace)
        trained(SPEC, replace(workspace, deadline=0))
    assert not path.exists()
