"""The `jumpboard` command."""

import argparse
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
import torch
from tqdm import tqdm

from jumpboard.lab import chapters, provenance, workers
from jumpboard.lab.experiment import SCALES, SIZES, Experiment, without_gpu
from jumpboard.lab.runner import Ending, carry_out, deadline_after
from jumpboard.lab.store import book_store, own_store
from jumpboard.lab.workspace import Workspace, best_device

MAX_WORKERS = 256
SLURM_WORKERS = 4
AGAIN = "run the same command again"
KEY = """\
`first` is the minutes until a whole, coarse figure, and `all` until every seed and cell. For a laptop they
add up the book's recorded times on one core. For a GPU they add up the estimates that each plan states for an
H100, with the measured time in place of any that the book has recorded. `other` counts your records of other
code or other values."""


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    options = parser.parse_args(argv)
    if not (options.name or options.all or options.list):
        parser.error("name a study, or pass --all or --list")
    if options.workers is not None and not (options.on and 1 <= options.workers <= MAX_WORKERS):
        parser.error(f"--workers takes 1 to {MAX_WORKERS}, together with --on local or --on slurm")
    store = (options.results or own_store()).expanduser().absolute()
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            return _list(options.name, store) if options.list else _run(options, store)
    except ValueError as error:
        _say(error)
        return 1
    except KeyboardInterrupt:
        _say(f"Interrupted: finished runs are kept, so {AGAIN} to go on.")
        return 130


def _say(message: object) -> None:
    tqdm.write(f"jumpboard: {message}", file=sys.stderr)


def _show_warning(message: object, *_: object, **__: object) -> None:
    _say(message)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="jumpboard", description="Run the experiments of the Jumpboard book."
    )
    study = parser.add_subparsers(required=True, dest="command").add_parser(
        "study", help="carry out a study's missing runs, or list them"
    )
    which = study.add_mutually_exclusive_group()
    which.add_argument("name", nargs="?", choices=chapters.study_names())
    which.add_argument(
        "--all", action="store_true", help="every study: a coarse figure of each, then the rest"
    )
    study.add_argument("--list", action="store_true", help="show what is recorded, and what the rest costs")
    study.add_argument("--minutes", type=float, help="stop after this long (default: run to the end)")
    study.add_argument(
        "--scale", choices=SCALES, help="the plan (default: gpu with CUDA or Slurm, else laptop)"
    )
    study.add_argument("--size", choices=SIZES, default="full", help="toy tries the code on made-up data")
    study.add_argument("--results", type=Path, help="the store (default: JUMPBOARD_RESULTS or your cache)")
    study.add_argument("--device", choices=("cpu", "cuda", "mps"), help="default: the best one there is")
    study.add_argument(
        "--on", choices=("local", "slurm"), help="spread the runs over local GPUs or a cluster"
    )
    study.add_argument("--workers", type=int, help=f"default: one a local GPU, or {SLURM_WORKERS} Slurm jobs")
    return parser


def _run(options: argparse.Namespace, store: Path) -> int:
    deadline, on_slurm = deadline_after(options.minutes), options.on == "slurm"
    device = torch.device(options.device or "cuda") if on_slurm else _device(options.device)
    scale = options.scale or ("gpu" if device.type == "cuda" else "laptop")
    worker = workers.Worker(options.name, scale, options.size, store, options.minutes, options.device)
    tasks = worker.tasks()
    missing = sum(task.record is None for task in tasks)
    print(f"The {scale} plan has {len(tasks)} runs, of which {missing} are missing.", flush=True)
    if missing and provenance.commit().endswith("+changes"):
        _say("src has uncommitted changes, so no commit will reproduce these records.")
    if not options.device and (warning := without_gpu(tasks, device)):
        _say(warning)
    if missing and on_slurm:
        jobs = workers.submit_to_slurm(worker, min(options.workers or SLURM_WORKERS, missing))
        print(
            f"Queued Slurm jobs {', '.join(job.job_id for job in jobs)}, with logs in {workers.logs(worker)}"
        )
        return 0
    if missing and options.on == "local":
        jobs = workers.start_local(worker, options.workers)
        print(f"Started {len(jobs)} workers, with logs in {workers.logs(worker)}", flush=True)
        ending = Ending("time" if options.minutes else "", workers.wait_for(jobs))
    else:
        ending = carry_out(tasks, Workspace(device, deadline=deadline, progress=sys.stderr.isatty()))
    for failure in dict.fromkeys(ending.failures):
        _say(failure)
    tasks = worker.tasks()
    print(ending.sentence(tasks, AGAIN))
    if ending.cause == "interrupt":
        return 130
    return int(bool(ending.failures) and any(task.record is None for task in tasks))


def _device(name: str | None) -> torch.device:
    if name and not torch.get_device_module(name).is_available():
        raise ValueError(
            f"PyTorch finds no {name} device here. Leave out --device to use the best one there is."
        )
    return torch.device(name) if name else best_device()


def _list(name: str | None, store: Path) -> int:
    table = pd.DataFrame(row for each in chapters.experiments(name) for row in _rows(each, store))
    print(table.to_string(index=False, float_format="{:.1f}".format), end="\n\n")
    for scale, rows in table.groupby("scale", sort=False):
        print(f"{scale}: first figures in {rows['first'].sum():.0f} minutes, all in {rows['all'].sum():.0f}.")
    print(f"\n{KEY}\n\nYour store is {store}")
    return 0


def _rows(experiment: Experiment, store: Path) -> list[dict[str, object]]:
    own = {scale: experiment.tasks(scale, "full", store) for scale in SCALES}
    used = {task.record.key for tasks in own.values() for task in tasks if task.record}
    unused = [r for r in experiment.records(store) if r.size == "full" and r.key not in used]
    rows = []
    for scale in SCALES:
        book = experiment.tasks(scale, "full", book_store())
        minutes = [task.seconds / 60 for task in book]
        rows.append(
            {"study": experiment.study, "kind": experiment.kind, "scale": scale, "runs": len(book)}
            | {"book": sum(task.record is not None for task in book)}
            | {"yours": sum(task.record is not None for task in own[scale])}
            | {"other": sum(record.scale == scale for record in unused)}
            | {"first": sum(m for m, task in zip(minutes, book, strict=True) if task.run.is_first)}
            | {"all": sum(minutes)}
        )
    return rows
