"""The experiments that the chapters define: their plans, their records, and their code on a simulated GPU.

`recorded/STUDY-KIND.toml` says how closely a rerun must agree (`rtol`, `atol`, perhaps only some `columns`),
and has a change of the code, `plant = ["old", "new"]`, that the comparison must notice.
"""

import os
import tomllib
import urllib.request
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from jumpboard.lab import chapters, cifar, runner
from jumpboard.lab.loop import Loop
from jumpboard.lab.store import book_store, read_records
from jumpboard.lab.tables import tidy
from jumpboard.lab.workspace import Workspace
from tests.simulated_cuda import simulated_cuda

DATA = os.environ.get("JUMPBOARD_DATA", "")
CELLS = chapters.cells_by_chapter()
EXPERIMENTS = {
    f"{each.study}-{each.kind}": (chapter, each)
    for chapter, cells in CELLS.items()
    for each in chapters.defined_by(cells, chapter)
}
every_experiment = pytest.mark.parametrize("name", EXPERIMENTS)
pytestmark = pytest.mark.filterwarnings("ignore:This instance was constructed with capturable")


def results(record):
    """The numbers that a run measured, column by column."""
    table = tidy([replace(record, spec=record.spec | dict.fromkeys(("model", "data", "recipe")))], "", 0)
    columns = {name: np.hstack([np.ravel(x) for x in table[name]]) for name in table}
    numbers = {name: x.astype(float) for name, x in columns.items() if x.dtype.kind in "fiub"}
    return {name: x for name, x in numbers.items() if name not in ("seed", "missing")}


def run_once(task, folder, device):
    ending = runner.carry_out([replace(task, folder=folder, record=None)], Workspace(device))
    if any("Downloading" in failure for failure in ending.failures):
        pytest.skip("Set JUMPBOARD_DATA to a folder that has this experiment's data.")
    assert ending.failures == []
    (record,) = read_records(folder).values()
    return record


@every_experiment
def test_the_laptop_plan_is_recorded_whole(name):
    tasks = EXPERIMENTS[name][1].tasks("laptop", "full", book_store())
    assert [task.spec for task in tasks if task.record is None] == []


def test_every_record_of_the_book_belongs_to_a_plan():
    planned = {
        task.folder / f"{task.record.key}.json"
        for _, experiment in EXPERIMENTS.values()
        for scale in ("laptop", "gpu")
        for task in experiment.tasks(scale, "full", book_store())
        if task.record
    }
    assert set(book_store().glob("*/*.json")) == planned


@pytest.mark.parametrize("scale", ["laptop", "gpu"])
def test_the_resnets_that_one_chapter_probes_are_those_that_the_next_scores(scale):
    probed, scored = (
        {(run.model, run.data, run.recipe, run.seed) for run in getattr(EXPERIMENTS[name][1], scale)}
        for name in ("sufficiency-images", "scaling-scaling")
    )
    assert probed and probed <= scored


def test_twenty_minutes_of_a_gpu_are_planned_to_give_every_experiment_a_first_figure():
    first = {name: [run for run in each.gpu if run.is_first] for name, (_, each) in EXPERIMENTS.items()}
    assert all(first.values())
    assert all(run.gpu_seconds > 0 for _, each in EXPERIMENTS.values() for run in each.gpu)
    assert sum(run.gpu_seconds for runs in first.values() for run in runs) <= 20 * 60


@every_experiment
def test_it_runs_on_a_gpu_and_its_losses_fall(name, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setattr(runner, "check_tuned_path", lambda _: None)
    trainings, result = [], Loop.result
    monkeypatch.setattr(Loop, "result", lambda loop: trainings.append(result(loop)) or trainings[-1])
    task = EXPERIMENTS[name][1].tasks("gpu", "toy", tmp_path)[0]
    with simulated_cuda(monkeypatch) as device:
        found = results(run_once(task, tmp_path / "records", device))
    assert not found.pop("diverged").any() and any(np.isfinite(x).all() for x in found.values())
    assert not any(training.diverged for training in trainings)
    if curves := [training.losses for training in trainings if len(training.losses) >= 8]:
        assert any(losses[-4:].mean() < losses[:4].mean() for losses in curves)


@every_experiment
def test_a_rerun_agrees_with_the_record_until_the_code_is_changed(name, tmp_path, monkeypatch, shared_cache):
    def offline(*_, **__):
        raise OSError("the tests download no data")

    monkeypatch.setenv("JUMPBOARD_DATA", DATA)
    monkeypatch.setenv("JUMPBOARD_CACHE", str(shared_cache))
    monkeypatch.setattr(urllib.request, "urlopen", offline)
    monkeypatch.setattr(cifar, "_read_torchvision", offline)
    rules = tomllib.loads((Path(__file__).with_name("recorded") / f"{name}.toml").read_text(encoding="utf-8"))
    chapter, experiment = EXPERIMENTS[name]
    tasks = experiment.tasks("laptop", "full", book_store())
    task = tasks[rules["run"]] if "run" in rules else min(tasks, key=lambda each: each.seconds)

    def differing(measure, folder):
        old = results(task.record)
        new = results(run_once(replace(task, measure=measure), tmp_path / folder, torch.device("cpu")))
        tolerances = rules.get("rtol", 0), rules.get("atol", 0)
        return {
            column: (old[column], new.get(column))
            for column in rules.get("columns", old)
            if np.shape(new.get(column)) != old[column].shape
            or not np.allclose(new[column], old[column], *tolerances, equal_nan=True)
        }

    assert differing(experiment.measure, "same") == {}
    old, new = rules["plant"]
    assert any(old in cell for cell in CELLS[chapter])
    edited = chapters.defined_by([cell.replace(old, new) for cell in CELLS[chapter]], "edited")
    (planted,) = [each for each in edited if f"{each.study}-{each.kind}" == name]
    task = replace(task, spec=planted.tasks("laptop", "full", book_store())[tasks.index(task)].spec)
    assert differing(planted.measure, "planted")
