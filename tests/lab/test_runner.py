"""The runner, the command line and the workers, on a made-up study that stands in for `speed`."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
import warnings
from dataclasses import dataclass, replace
from pathlib import Path

import pytest
import torch
from filelock import FileLock
from jumpboard.lab.inventory import inventory
from jumpboard.runs import runner, workers

from jumpboard import cli, studies
from jumpboard.lab.checkout import commit_of
from jumpboard.lab.downloads import DataError
from jumpboard.lab.recipe import Recipe
from jumpboard.lab.runner import run_study
from jumpboard.lab.spec import Spec
from jumpboard.lab.tuning import Tuning
from jumpboard.lab.workspace import OutOfTime, Workspace
from tools import gpu

NAME = "speed"
CPU = Workspace(torch.device("cpu"))
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="submitit needs POSIX signals")


@dataclass
class Squares:
    """Every start of a run leaves a line in the diary."""

    diary: Path
    revision: int = 1
    stop_at: int | None = None
    error: type[BaseException] = OutOfTime

    def runs(self, size):
        return [Spec("square", self.revision, None, size, None, seed) for seed in range(5)]

    def measure(self, spec, workspace):
        with self.diary.open("a") as diary:
            diary.write(f"{spec.seed}\n")
        if spec.seed == self.stop_at:
            raise self.error
        return {"square": spec.seed**2}

    def started(self):
        return [int(line) for line in self.diary.read_text().split()]


@pytest.fixture
def study(tmp_path, monkeypatch):
    study = Squares(tmp_path / "diary")
    monkeypatch.setattr(studies, "load", lambda _: study)
    return study


@pytest.fixture
def store(tmp_path):
    return tmp_path / "my résultats"


def squares(held):
    return [record.measurements["square"] for record in held.recorded]


def command(store, *arguments):
    return cli.main(["study", NAME, "--results", str(store), *arguments])


def test_a_stopped_study_goes_on_where_it_was(study, store):
    assert not run_study(NAME, "full", store, replace(CPU, deadline=0)).recorded
    study.stop_at = 2
    assert squares(run_study(NAME, "full", store, CPU)) == [0, 1]
    study.stop_at = None
    assert squares(run_study(NAME, "full", store, CPU)) == [0, 1, 4, 9, 16]
    assert study.started() == [0, 1, 2, 2, 3, 4]


def test_runs_that_lack_their_data_are_given_up_and_the_others_go_on(study, store, capsys):
    study.runs = lambda _: [Spec("square", 1, None, data, None, seed) for seed, data in enumerate("abab")]
    study.stop_at, study.error = 0, DataError("Put the file there.")
    assert command(store) == 1
    assert study.started() == [0, 1, 3]
    printed = capsys.readouterr()
    assert printed.err.count("Put the file there.") == 1
    assert "2 of 4 runs recorded, 2 left, of which 2 failed" in printed.out.splitlines()[-1]


@posix_only
def test_a_run_that_never_checks_the_time_is_stopped(study, store, monkeypatch, capsys):
    monkeypatch.setattr(runner, "GRACE_SECONDS", 0.05)
    study.measure = lambda *_: time.sleep(60) or {"slept": True}
    assert command(store, "--minutes", "0.002") == 0
    assert "0 of 5 runs recorded, 5 left." in capsys.readouterr().out


def test_a_change_of_default_relabels_no_record_and_loses_none(study, store):
    @dataclass(frozen=True)
    class Later(Recipe):
        momentum: float = 0.5

    for recipe in Recipe, Later:
        study.runs = lambda _, recipe=recipe: [Spec("square", 1, None, None, recipe(epochs=1), 0)]
        with warnings.catch_warnings(record=True) as warned:
            warnings.simplefilter("always")
            held = run_study(NAME, "full", store, CPU)
    assert "a default has changed" in str(warned[0].message)
    assert [record.spec["recipe"]["momentum"] for record in held.recorded + held.outdated] == [0.5, 0.9]


@pytest.mark.parametrize("sealed", [True, False])
def test_an_edited_specification_counts_as_missing(study, store, sealed):
    run_study(NAME, "full", store, CPU)
    path = store / NAME / f"{study.runs('full')[3].key}.json"
    content = json.loads(path.read_text())
    content["spec"]["seed"] = 4
    path.write_text(json.dumps({name: value for name, value in content.items() if sealed or name != "seal"}))
    with pytest.warns(UserWarning, match="specification has been edited"):
        assert squares(inventory(NAME, "full", store)) == [0, 1, 4, 16]


def test_a_full_study_says_when_it_falls_to_the_cpu(study, store, monkeypatch, capsys):
    monkeypatch.setattr(cli, "best_device", lambda: CPU.device)
    command(store)
    assert "finds no GPU" in capsys.readouterr().err


def test_every_study_gets_one_record_before_any_gets_its_second(study, store, monkeypatch):
    monkeypatch.setattr(gpu, "tuned_path_fault", lambda _: "it diverges")
    monkeypatch.setenv("JUMPBOARD_TUNING", "tuned")
    assert gpu.record_all("toy", store, CPU) == "Every run is recorded."
    assert study.started() == [0] * len(studies.NAMES) + [1, 2, 3, 4] * len(studies.NAMES)
    assert os.environ["JUMPBOARD_TUNING"] == "plain"
    with pytest.raises(RuntimeError, match="finds no GPU"):
        gpu.record_all("full", store, CPU)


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


def test_neither_older_revisions_nor_shorter_runs_stand_in(study, store):
    run_study(NAME, "short", store, CPU)
    assert not inventory(NAME, "full", store).recorded
    study.revision = 2
    held = inventory(NAME, "short", store)
    assert (len(held.recorded), len(held.missing), len(held.outdated)) == (0, 5, 5)


def test_only_a_damaged_record_is_run_again(study, store, capsys):
    command(store)
    path = store / NAME / f"{study.runs('full')[3].key}.json"
    path.write_text("{")
    assert command(store) == 0
    assert f"jumpboard: {path} is not a whole record" in capsys.readouterr().err
    assert study.started() == [0, 1, 2, 3, 4, 3]


def test_stores_merge_by_copying_files(study, store, tmp_path):
    for folder, seeds in ((store, slice(2)), (tmp_path / "other", slice(1, 5))):
        study.runs = lambda size, seeds=seeds: Squares.runs(study, size)[seeds]
        run_study(NAME, "full", folder, CPU)
    del study.runs
    shutil.copytree(tmp_path / "other", store, dirs_exist_ok=True)
    assert squares(inventory(NAME, "full", store)) == [0, 1, 4, 9, 16]


def test_the_models_of_several_runs_are_trained_together(study, store, monkeypatch):
    groups = []
    study.checkpoints = lambda spec: [spec.seed]
    monkeypatch.setattr(runner, "default_tuning", lambda _: Tuning(at_once=3))
    monkeypatch.setattr(runner, "train_missing", lambda specs, _: groups.append(specs))
    assert not run_study(NAME, "full", store, CPU).missing
    assert groups == [[0, 1, 2], [3, 4]]


@pytest.mark.parametrize(
    ("error", "status", "message", "done"),
    [
        (KeyboardInterrupt, 130, "the same command goes on", 2),
        (torch.OutOfMemoryError, 1, "even for one model", 4),
        (ZeroDivisionError, 1, "(square, seed 2) failed. ZeroDivisionError", 4),
    ],
)
def test_the_list_shows_what_an_interruption_left(study, store, capsys, error, status, message, done):
    study.stop_at, study.error = 2, error
    assert command(store) == status
    assert message in capsys.readouterr().err
    command(store, "--list")
    assert capsys.readouterr().out.splitlines()[1].split() == [
        NAME,
        "full",
        "5",
        "0",
        str(done),
        str(5 - done),
        "0",
    ]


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
    assert "7_0, 7_1, 7_2" in printed.out if accepts else "invalid partition" in printed.err


@posix_only
def test_workers_share_the_runs_and_a_killed_one_loses_only_its_own(study, store, monkeypatch, capsys):
    diary, victim = study.diary, study.diary.with_name("victim")

    class Mortal(workers.Worker):
        """Whoever starts run 0 first is killed in it, once the other worker has begun the last run."""

        def __call__(self):
            studies.load = lambda _: self
            super().__call__()

        def runs(self, size):
            return [Spec("square", 1, None, size, None, seed) for seed in range(5)]

        def measure(self, spec, workspace):
            with diary.open("a") as file:
                file.write(f"{spec.seed}\n")
            if spec.seed == 0 and not victim.exists():
                victim.touch()
                wait_until(lambda: "4" in diary.read_text())
                os.kill(os.getpid(), signal.SIGKILL)
            if spec.seed == 4:
                with FileLock(self.store / self.name / ".locks" / self.runs("full")[0].key, timeout=120):
                    pass  # only the victim's death frees this lock
            return {"square": spec.seed**2}

    def wait_until(condition):
        for _ in range(1200):
            if not condition():
                time.sleep(0.1)

    monkeypatch.setattr(workers, "Worker", Mortal)
    assert command(store, "--on", "local", "--workers", "2", "--device", "cpu") == 0
    assert squares(inventory(NAME, "full", store)) == [0, 1, 4, 9, 16]
    assert sorted(study.started()) == [0, 0, 1, 2, 3, 4]
    assert capsys.readouterr().err.count("it was killed") == 1


@posix_only
def test_local_workers_get_one_of_the_visible_gpus_each(store, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,3")
    monkeypatch.setattr("submitit.LocalExecutor.submit", lambda _, worker: worker)
    assert [worker.gpu for worker in workers.start_local(workers.Worker(NAME, "full", store))] == ["5", "3"]
