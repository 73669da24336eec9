import errno
import json
import math
import os
from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch

from jumpboard.lab.recipe import Recipe
from jumpboard.lab.spec import Spec
from jumpboard.lab.store import StoreError, own_store, read_record, read_records, write_record

# Readers hold files like this one, so it must open in every later version. Never edit it.
FORMAT_1 = """{"format":1,"key":"0123456789abcdef","spec":{"kind":"growth","revision":1,"model":{"depth":20},
"data":"cifar10","recipe":null,"seed":2},"size":"full","measurements":{"loss":[0.5,null]},"device":"CPU",
"versions":{"torch":"2.14.1"},"commit":"unknown","date":"2026-12-25","seconds":1.5}"""


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "0123456789abcdef.json"
    path.write_text(FORMAT_1)
    return path


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_format_1_record_opens_however_an_editor_saved_it(path, encoding):
    path.write_text(FORMAT_1, encoding=encoding, newline="\r\n")
    record = read_record(path)
    assert (record.spec["seed"], record.measurements, record.seconds) == (2, {"loss": [0.5, None]}, 1.5)


def test_arrays_and_divergence_become_strict_json(path):
    measurements = {"a": torch.tensor([1.0, math.nan]), "b": np.int64(3), "c": (math.inf, 1 / 3)}
    write_record(path.parent, replace(read_record(path), measurements=measurements))
    assert read_record(path).measurements == {"a": [1, None], "b": 3, "c": [None, 0.33333333]}


@pytest.mark.parametrize(
    "text",
    [
        "",
        FORMAT_1[:50],
        "[]",
        '{"format":1}',
        FORMAT_1.replace('"revision":1', '"revision":"1"'),
        "[" * 10**5,
    ],
    ids=lambda text: text[:12],
)
def test_a_damaged_record_is_named_then_kept_beside_its_replacement(path, text):
    record = read_record(path)
    path.write_text(text)
    with pytest.warns(UserWarning, match=f"{path.name} is not a whole record"):
        assert read_records(path.parent) == {}
    write_record(path.parent, record)
    assert read_records(path.parent) == {record.key: record}
    assert path.with_suffix(".damaged").read_text() == text


def test_a_newer_format_asks_for_an_upgrade(path):
    path.write_text(json.dumps({"format": 2}))
    with pytest.raises(StoreError, match="Upgrade"):
        read_records(path.parent)


def test_a_full_disk_loses_nothing_that_was_there(path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(StoreError, match=r"No space left.*--results"):
        write_record(path.parent, replace(read_record(path), seconds=9))
    assert list(path.parent.iterdir()) == [path] and path.read_text() == FORMAT_1


def test_the_environment_moves_the_readers_store(tmp_path, monkeypatch):
    assert own_store() == tmp_path / "cache" / "results"
    monkeypatch.setenv("JUMPBOARD_RESULTS", str(tmp_path / "mine"))
    assert own_store() == tmp_path / "mine"


def test_a_new_option_at_its_default_renames_no_record():
    @dataclass(frozen=True)
    class Later(Recipe):
        smoothing: float = 0.0

    spec = Spec("growth", 1, {"depth": 20}, "cifar10", Recipe(epochs=2), 0)
    assert spec.key == "edf10d1736125807"
    assert replace(spec, recipe=Later(epochs=2.0)).key == spec.key
    assert replace(spec, recipe=Later(epochs=2, smoothing=0.1)).key != spec.key
