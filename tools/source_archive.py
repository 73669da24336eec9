"""The book's source as one file, for a reader who has only the site."""

import zipfile
from pathlib import Path

from jumpboard.lab.provenance import commit
from tools import BOOK, ROOT

NAME = "jumpboard-source.zip"
BESIDE_THE_BOOK = (
    "src/**/*",
    "tools/*",
    "benchmarks/*",
    "*.md",
    "*.yml",
    "*.toml",
    "*.txt",
    "*.py",
    "Makefile",
    ".gitignore",
)
SKIPPED = {"__pycache__", ".ipynb_checkpoints", ".locks", ".logs", "_commit"}


def write_source_archive(book: Path, site: Path, *, with_tests: bool = True) -> None:
    """`book` holds the edition of the chapters to pack. The tests hold solutions to the exercises."""
    patterns = [*BESIDE_THE_BOOK, *["tests/**/*"] * with_tests]
    files = {path.relative_to(ROOT): path for pattern in patterns for path in ROOT.glob(pattern)}
    files |= {path.relative_to(ROOT): path for path in (BOOK / "results").rglob("*")}
    files |= {"book" / path.relative_to(book): path for path in book.rglob("*")}
    with zipfile.ZipFile(site / NAME, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, path in sorted(files.items()):
            if path.is_file() and not SKIPPED & set(name.parts):
                archive.write(path, "jumpboard" / name)
        archive.writestr("jumpboard/src/jumpboard/_commit", commit())  # for records, as there is no git
