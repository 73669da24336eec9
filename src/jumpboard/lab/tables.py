"""Records as one tidy table: the arguments, the results, and whose run each row is."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from jumpboard.lab.store import Record, book_store, read_records


def as_measurements(result: Any) -> dict[str, Any]:
    """What a record stores of a function's result, which is one row or a list of them."""
    if isinstance(result, pd.DataFrame):
        result = result.to_dict("records")
    if isinstance(result, list) and all(isinstance(row, dict) for row in result):
        return {"rows": result}
    if isinstance(result, dict):
        return result
    raise ValueError(f"The function must return a dict or a list of dicts, not a {type(result).__name__}.")


def tidy(records: list[Record], whose: str, planned: int) -> pd.DataFrame:
    owner = {"whose": whose, "missing": max(planned - len(records), 0)}
    return pd.DataFrame(row | owner for record in records for row in _rows(record))


def book_runs(study: str, kind: str = "") -> pd.DataFrame:
    """The book's laptop runs of one experiment, for a page that does not define it, or not yet."""
    records = [r for r in read_records(book_store() / study).values() if r.spec["kind"] == (kind or study)]
    if not records:
        raise ValueError(f"The book has no runs of {study!r}, {kind!r}. `jumpboard study --list` shows them.")
    records.sort(key=lambda record: record.spec["seed"])
    return tidy([record for record in records if record.scale == "laptop"], "book", 0)


def _rows(record: Record) -> Iterator[dict[str, Any]]:
    shared = {name: value for name, value in record.measurements.items() if name != "rows"}
    about = {"seed": record.spec["seed"], "run": record.key, "device": record.device, "date": record.date}
    for row in record.measurements.get("rows") or [{}]:
        results = {"diverged": False} | shared | row
        results = {name: float("nan") if value is None else value for name, value in results.items()}
        arguments: dict[str, Any] = {}
        for part in ("model", "data", "recipe"):
            for name, value in _fields(record.spec[part], part):
                arguments[f"{part}_{name}" if name in arguments or name in results else name] = value
        yield arguments | results | about


def _fields(value: Any, name: str, prefix: str = "") -> Iterator[tuple[str, Any]]:
    if not isinstance(value, dict):
        yield name, tuple(value) if isinstance(value, list) else value
        return
    for key, item in value.items():
        yield from _fields(item, prefix + key, f"{prefix}{key}_")
