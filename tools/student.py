"""The students' edition: notebooks and site without the solutions or the notes for the teacher."""

import re
import shutil
import tempfile
from pathlib import Path

from tools import notebooks, site
from tools.slides import NOTES

TEACHER_NOTE = re.compile(r"(?ms)^[ \t]*(:{3,})\{admonition\} For the teacher\n.*?^[ \t]*\1[ \t]*$\n?")


def write_student_edition(target: Path) -> None:
    """Fill `target/notebooks` and `target/html`, and nothing else, so that `target` can be handed on."""
    with tempfile.TemporaryDirectory() as folder:
        source = site.copy_sources(Path(folder) / "source")
        remove_answers(source / "book")
        rendered = site.render(source, Path(folder), edition="student")
        shutil.rmtree(target, ignore_errors=True)
        shutil.copytree(rendered, target / "html")
        shutil.copytree(
            source / "book", target / "notebooks", ignore=shutil.ignore_patterns("slides", "_static")
        )


def remove_answers(book: Path) -> None:
    for path in notebooks.all_paths(book):
        notebook = notebooks.read(path)
        for cell in notebook.cells:
            if cell.cell_type == "markdown":
                cell.source = TEACHER_NOTE.sub("", cell.source).strip()
        notebook.cells = [
            cell
            for cell in notebook.cells
            if "solution" not in cell.metadata.get("tags", []) and (cell.source or cell.cell_type == "code")
        ]
        notebooks.write(notebook, path)
    for pattern, answers in ("seminar/*.md", TEACHER_NOTE), ("slides/*.md", NOTES):
        for path in book.glob(pattern):
            path.write_text(answers.sub("", path.read_text(encoding="utf-8")), encoding="utf-8")
