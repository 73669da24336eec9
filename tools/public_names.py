"""The names that the reference shows, which are those that the package promises to keep."""

import pkgutil
import re

from tools import BOOK

API_LINE = re.compile(r"(?m)^% api: (.+)$")


def names_in(line: str) -> list[str]:
    """A package stands for all that it exports."""
    names = []
    for name in line.split():
        exported = getattr(pkgutil.resolve_name(name), "__all__", None)
        names += [f"{name}.{each}" for each in exported] if exported else [name]
    return names


def public_names() -> list[str]:
    pages = (path.read_text(encoding="utf-8") for path in sorted((BOOK / "reference").glob("*.md")))
    return [name for page in pages for line in API_LINE.findall(page) for name in names_in(line)]
