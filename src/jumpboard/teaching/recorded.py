"""What a caption says about the runs behind it. It is read from their table, however that was filtered."""

import pandas as pd

LABELS = {
    "book": "Recorded",
    "book, gpu": "Recorded on a GPU",
    "yours": "Your runs",
    "yours, gpu": "Your runs of the GPU plan",
    "yours, toy": "Your runs, at toy size on made-up data",
    "yours, gpu, toy": "Your runs of the GPU plan, at toy size on made-up data",
}


def whose(runs: pd.DataFrame) -> str:
    owners = list(runs["whose"].unique())
    if len(owners) != 1:
        raise ValueError(
            f"A figure or a verdict rests on one set of runs, and these are of {owners}. Select one, as in "
            'runs[runs.whose == "book"], or use show_runs.'
        )
    return str(owners[0])


def label(runs: pd.DataFrame | None) -> str:
    return "Live" if runs is None else LABELS[whose(runs)]


def provenance(runs: pd.DataFrame) -> str:
    devices = sorted({"a CPU" if device.startswith("CPU") else device for device in runs["device"]})
    count, missing = runs["run"].nunique(), int(runs["missing"].max())
    rest = f"; the plan has {missing} more" if missing else ""
    return f"{count} {'run' if count == 1 else 'runs'} on {' and '.join(devices)}{rest}."


def own_name(name: str, runs: pd.DataFrame | None) -> str:
    """The book's laptop runs keep the plain name, by which slides and other pages refer to them."""
    return name if runs is None or whose(runs) == "book" else "-".join([name, *whose(runs).split(", ")])
