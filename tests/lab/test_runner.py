"""The runner, the command line and the workers, on a made-up study."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import dataclass, replace
from pathlib import Path

import pytest
import torch
from filelock import FileLock

from jumpboard import cli, lab
from jumpboard.lab import chapters, runner, workers
from jumpboard.lab.checkout import commit_of
from jumpboard.lab.downloads import DataError
from jumpboard.lab.recipe import Recipe
from jumpboard.lab.workspace import OutOfTime, Workspace

NAME = "squares"
CPU = Workspace(torch.device("cpu"))
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="submitit needs POSIX signals")


class Squares:
    """Every start of a run leaves a line in the diary."""

    def __init__(self, diary):
        self.diary, self.stop_at, self.error = diary, (), OutOfTime
        self.plan, self.revision = lab.plan(None, "numbers", seeds=5), 1

    def __call__(self, model, data, recipe, seed):
        with self.diary.open("a") as diary:
            diary.write(f"{seed}\n")
        if seed in self.stop_at:
            raise self.error
        return {"square": seed**2}

    def tasks(self, store, size="full"):
        return self.experiment().tasks("laptop", size, store)

    def experiment(self):
        return lab.Experiment(NAME, self, laptop=self.plan, gpu=self.plan, revision=self.revision)

    def started(self):
        return [int(line) for line in self.diary.read_text().split()]

    def squares(self, store):
        return [task.record.measurements["square"] for task in self.tasks(store) if task.record]


@pytest.fixture
def study(tmp_path, monkeypatch):
    study = Squares(tmp_path / "diary")
    monkeypatch.setattr(chapters, "study_names", lambda: [NAME])
    monkeypatch.setattr(chapters, "experiments", lambda _: [study.experiment()])
    return study


@pytest.fixture
def store(tmp_path):
    return tmp_path / "my résultats"


def command(store, *arguments):
    return cli.main(["study", NAME, "--results", str(store), *arguments])


def last_line(capsys):
    return capsys.readouterr().out.splitlines()[-1]


def test_a_stopped_study_goes_on_where_it_was(study, store):
    assert runner.carry_out(study.tasks(store), replace(CPU, deadline=0)).cause == "time"
    study.stop_at = [2]
    command(store)
    assert study.squares(store) == [0, 1]
    study.stop_at = []
    command(store)
    assert study.squares(store) == [0, 1, 4, 9, 16] and study.started() == [0, 1, 2, 2, 3, 4]


def test_every_cell_gets_a_seed_before_any_gets_its_second_and_dear_ones_wait(study, store):
    study.plan = lab.plan("dear", None, seeds=2, dear=True) + lab.plan(["a", "b"], None, seeds=2)
    assert [task.spec.model for task in study.tasks(store)] == ["a", "b", "dear"] * 2


def test_runs_that_lack_their_data_are_given_up_and_the_others_go_on(study, store, capsys):
    study.plan = [run for seed, data in enumerate("abab") for run in lab.plan(None, data, seeds=[seed])]
    study.stop_at, study.error = [0], DataError("Put the file there.")
    assert command(store) == 1
    assert study.started() == [0, 1, 3]
    assert last_line(capsys).startswith("A run failed: Put the file there; 2 of 4 runs are kept")


def test_a_function_that_keeps_failing_is_given_up_and_its_traceback_is_kept(study, store, capsys):
    study.stop_at, study.error = range(5), ZeroDivisionError("by zero")
    assert command(store) == 1 and study.started() == [0, 1, 2]
    log = Path(last_line(capsys).partition("traceback is in ")[2].partition(")")[0])
    assert "raise self.error" in log.read_text(encoding="utf-8")


@posix_only
def test_a_run_that_never_checks_the_time_and_catches_everything_is_stopped(
    study, store, monkeypatch, capsys
):
    def stubborn(*_):
        try:
            time.sleep(60)
        except Exception:
            return {"swallowed": True}

    monkeypatch.setattr(runner, "GRACE_SECONDS", 0.05)
    monkeypatch.setattr(Squares, "__call__", stubborn)
    assert command(store, "--minutes", "0.02") == 0
    assert "cannot be saved halfway: 0 of 5 runs are kept" in last_line(capsys)


def test_a_change_of_default_relabels_no_record_and_loses_none(study, store, monkeypatch):
    @dataclass(frozen=True)
    class Later(Recipe):
        momentum: float = 0.5

    monkeypatch.setattr(
        "jumpboard.lab.experiment.book_store", lambda: store
    )  # where no hash tells them apart
    for recipe in Recipe, Later:
        study.plan = lab.plan(None, None, recipe(epochs=1))
        command(store)
    assert study.tasks(store)[0].record.spec["recipe"]["momentum"] == 0.5
    assert sorted(record.spec["recipe"]["momentum"] for record in study.experiment().records(store)) == [
        0.5,
        0.9,
    ]


def test_an_edited_specification_counts_as_missing(study, store):
    command(store)
    path = store / NAME / f"{study.tasks(store)[3].spec.key}.json"
    content = json.loads(path.read_text())
    content["spec"]["seed"] = 4
    path.write_text(json.dumps(content))
    with pytest.warns(UserWarning, match="specification has been edited"):
        assert study.squares(store) == [0, 1, 4, 16]


def test_a_gpu_plan_says_when_it_falls_to_the_cpu(study, store, monkeypatch, capsys):
    monkeypatch.setattr(cli, "best_device", lambda: CPU.device)
    command(store, "--scale", "gpu")
    assert "finds no GPU" in capsys.readouterr().err


def test_only_edits_to_the_source_count_as_changes(tmp_path):
    for name in "src/a.py", "book/results/a.json":
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).touch()
    git = ["git", "-C", tmp_path, "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for arguments in ["init", "-q"], ["add", "src"], ["commit", "-qm", "Start"]:
        subprocess.run(git + arguments, check=True)
    clean = commit_of(tmp_path)
    (tmp_path / "src/a.py").write_text("changed")
    assert len(clean) == 12 and commit_of(tmp_path) == f"{clean}+changes"


def test_neither_older_revisions_nor_toy_runs_stand_in(study, store):
    command(store, "--size", "toy")
    assert study.squares(store) == []
    command(store)
    assert len(study.squares(store)) == 5 and all(task.record for task in study.tasks(store, "toy"))
    study.revision = 2
    assert study.squares(store) == []


def test_only_a_damaged_record_is_run_again(study, store, capsys):
    command(store)
    path = store / NAME / f"{study.tasks(store)[3].spec.key}.json"
    path.write_text("{")
    assert command(store) == 0
    assert f"jumpboard: {path} is not a whole record" in capsys.readouterr().err
    assert study.started() == [0, 1, 2, 3, 4, 3]


def test_stores_merge_by_copying_files(study, store, tmp_path):
    for folder, seeds in ((store, slice(2)), (tmp_path / "other", slice(1, 5))):
        runner.carry_out(study.tasks(folder)[seeds], CPU)
    shutil.copytree(tmp_path / "other", store, dirs_exist_ok=True)
    assert study.squares(store) == [0, 1, 4, 9, 16]


@pytest.mark.parametrize(
    ("error", "status", "message", "done"),
    [
        (KeyboardInterrupt, 130, "Interrupted: 2 of 5 runs are kept", 2),
        (OutOfTime, 0, "Time ran out: 2 of 5 runs are kept", 2),
        (torch.OutOfMemoryError, 1, "memory is too small", 4),
        (ZeroDivisionError, 1, "A run failed: ZeroDivisionError", 4),
    ],
)
def test_one_sentence_says_why_it_stopped_and_the_list_shows_what_is_left(
    study, store, capsys, error, status, message, done
):
    study.stop_at, study.error, study.plan = [2], error, lab.plan(None, None, seeds=5, gpu_seconds=30)
    assert command(store) == status
    assert message in (sentence := last_line(capsys)) and "run the same command again" in sentence
    command(store, "--list")
    row = capsys.readouterr().out.splitlines()[2].split()
    assert row == [NAME, NAME, "gpu", "5", "0", str(done), "0", "0.5", "2.5"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--minutes", "-1"], "positive"),
        (["--minutes", "inf"], "positive"),
        (["--on", "local", "--device", "cpu"], "--workers"),
        (["--results", __file__], "Cannot write"),
        (["--results", __file__, "--on", "local", "--workers", "1"], "Cannot write"),
    ],
)
def test_bad_commands_name_their_cause(study, store, capsys, arguments, cause):
    assert command(store, *arguments) == 1
    assert cause in capsys.readouterr().err


@posix_only
@pytest.mark.parametrize("accepts", [True, False])
def test_slurm_gets_an_array_of_one_gpu_jobs(study, store, tmp_path, monkeypatch, capsys, accepts):
    answer = "echo Submitted batch job 7" if accepts else "echo invalid partition >&2; exit 1"
    for name, script in {"srun": "", "sbatch": f'cp "$1" "{tmp_path}/script"; {answer}'}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    assert command(store, "--on", "slurm", "--workers", "3", "--minutes", "10") == (0 if accepts else 1)
    assert all(
        option in (tmp_path / "script").read_text() for option in ("--array=0-2", "gpu:1", "--time=15")
    )
    printed = capsys.readouterr()
    assert "The gpu plan" in printed.out
    assert "7_0, 7_1, 7_2" in printed.out if accepts else "invalid partition" in printed.err


@posix_only
def test_workers_share_the_runs_and_a_killed_one_loses_only_its_own(study, store, monkeypatch, capsys):
    diary, victim, tasks = study.diary, study.diary.with_name("victim"), study.tasks(store)
    tasks = [replace(task, measure=None) for task in tasks]

    def measure(model, data, recipe, seed):
        """Whoever starts run 0 first is killed in it, once the other worker has begun the last run."""
        with diary.open("a") as file:
            file.write(f"{seed}\n")
        if seed == 0 and not victim.exists():
            victim.touch()
            for _ in range(1200):
                time.sleep(0 if "4" in diary.read_text() else 0.1)
            os.kill(os.getpid(), signal.SIGKILL)
        if seed == 4:
            with FileLock(store / NAME / ".locks" / tasks[0].spec.key, timeout=120):
                pass  # only the victim's death frees this lock
        return {"square": seed**2}

    class Mortal(workers.Worker):
        def __call__(self):
            self.__class__.tasks = lambda _: [replace(task, measure=measure) for task in tasks]
            super().__call__()

    monkeypatch.setattr(workers, "Worker", Mortal)
    assert command(store, "--on", "local", "--workers", "2", "--device", "cpu") == 0
    assert study.squares(store) == [0, 1, 4, 9, 16]
    assert sorted(study.started()) == [0, 0, 1, 2, 3, 4]
    assert capsys.readouterr().err.count("it was killed") == 1


@posix_only
def test_local_workers_get_one_of_the_visible_gpus_each(store, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,3")
    monkeypatch.setattr("submitit.LocalExecutor.submit", lambda _, worker: worker)
    started = workers.start_local(workers.Worker(NAME, "gpu", "full", store))
    assert [worker.gpu for worker in started] == ["5", "3"]
