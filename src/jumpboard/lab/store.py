"""The run store: one small JSON record a run, in one folder a study."""

import dataclasses
import json
import math
import os
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jumpboard.lab.files import written_atomically
from jumpboard.lab.spec import Spec, as_json, digest
from jumpboard.lab.workspace import cache_folder

FORMAT = 1
MAX_RECORD_BYTES = 2**24
SIGNIFICANT_DIGITS = 8


class StoreError(ValueError):
    """A record could not be read or written."""


class DamagedRecord(StoreError):
    """A file in the store is not a whole record."""


@dataclass(frozen=True)
class Record:
    """What one run measured, and how. `spec` holds every option, also those at their defaults."""

    key: str
    spec: dict[str, Any]
    size: str
    measurements: dict[str, Any]
    device: str
    versions: dict[str, str]
    commit: str
    date: str
    seconds: float
    scale: str = "laptop"


def book_store() -> Path:
    """The book's records: inside the package when it came from a wheel, in the checkout otherwise."""
    package = Path(__file__).resolve().parents[1]
    checkout = package.parents[1] / "book" / "results"
    return checkout if package.parent.name == "src" and checkout.is_dir() else package / "_book" / "results"


def own_store() -> Path:
    """Where the reader's runs go unless they name another folder."""
    return Path(os.environ.get("JUMPBOARD_RESULTS") or cache_folder() / "results").expanduser()


def record_path(folder: Path, spec: Spec) -> Path:
    """Named by the run's key, unless another run has that name after a change of default."""
    usual, other = (folder / f"{key}.json" for key in (spec.key, digest([as_json(spec)])))
    return other if is_recorded(usual) and not spec.describes(read_record(usual).spec) else usual


def write_record(folder: Path, record: Record) -> None:
    """Write a record whole or not at all."""
    content = {"format": FORMAT, **vars(record), "measurements": _plain(record.measurements)}
    content["seal"] = digest([record.key, json.loads(json.dumps(record.spec))])
    text = json.dumps(content, separators=(",", ":"), allow_nan=False) + "\n"
    path = folder / f"{record.key}.json"
    try:
        with written_atomically(path) as file:
            file.write(text.encode())
            _set_aside_if_damaged(path)
    except OSError as error:
        raise StoreError(
            f"Could not write {path}: {error.strerror}. Earlier records are safe. "
            "Free some space or choose another folder with --results, then run the study again."
        ) from error


def read_record(path: Path) -> Record:
    """The record in one file. Raises `DamagedRecord` if it is unreadable, or its specification was edited."""
    try:
        if path.stat().st_size > MAX_RECORD_BYTES:
            raise ValueError(f"it is larger than {MAX_RECORD_BYTES // 2**20} MiB")
        content = json.loads(path.read_bytes())
        version = content["format"]
        if version <= FORMAT:
            return _record_from(content)
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise DamagedRecord(
            f"{path} is not a whole record ({cause}), so its run counts as missing. "
            "Restore the file from a copy, or run the study again."
        ) from error
    raise StoreError(f"{path} has format {version}, and this jumpboard reads {FORMAT}. Upgrade jumpboard.")


def is_recorded(path: Path) -> bool:
    try:
        return read_record(path).key == path.stem
    except DamagedRecord:
        return False


def read_records(folder: Path) -> dict[str, Record]:
    """The records of one study by key. A damaged one is named in a warning and left out."""
    records = {}
    for path in sorted(folder.glob("[!.]*.json")):
        try:
            record = read_record(path)
        except DamagedRecord as error:
            warnings.warn(str(error), stacklevel=2)
        else:
            records[record.key] = record
    return records


def _record_from(content: dict[str, Any]) -> Record:
    content = {"scale": Record.scale} | content
    record = Record(**{field.name: content[field.name] for field in dataclasses.fields(Record)})
    if not isinstance(record.measurements, dict) or not isinstance(record.spec["revision"], int):
        raise TypeError("its measurements or revision have the wrong form")
    if not all(isinstance(text, str) for text in (record.key, record.spec["kind"], record.date)):
        raise TypeError("its key, kind or date is not text")
    if content.get("seal") not in (None, digest([record.key, record.spec])):
        raise ValueError("its specification has been edited")
    return record


def _set_aside_if_damaged(path: Path) -> None:
    if path.exists() and not is_recorded(path):
        path.replace(path.with_suffix(".damaged"))


def _plain(value: Any) -> Any:
    """Strict JSON values: arrays become lists, and a number that is not finite becomes null."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(name): _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return float(f"{value:.{SIGNIFICANT_DIGITS}g}") if math.isfinite(value) else None
    return value
