import html as markup
import re
import shutil

from tools import BOOK, notebooks
from tools.slides import NOTES
from tools.student import TEACHER_NOTE, write_student_edition

PHRASE = 8  # words: long enough to belong to one text only


def phrases(text):
    words = re.findall(r"[^\W_]+", text)
    return {" ".join(words[at : at + PHRASE]) for at in range(len(words) - PHRASE + 1)}


def cell_text(cell):
    outputs = cell.get("outputs", [])
    return " ".join([cell.source, *(output.get("data", {}).get("text/markdown", "") for output in outputs)])


def readable(folder):
    """The phrases in every text file that a student could open."""
    found = set()
    for path in folder.rglob("*"):
        if path.suffix == ".ipynb":
            found |= phrases(" ".join(map(cell_text, notebooks.read(path).cells)))
        elif path.suffix in (".html", ".md", ".txt"):
            text = path.read_text(encoding="utf-8")
            found |= phrases(
                markup.unescape(re.sub("<[^>]*>", " ", text)) if path.suffix == ".html" else text
            )
    return found


def test_no_solution_or_teachers_note_leaks(tmp_path, html, monkeypatch):
    secrets, public = [], set()
    for path in notebooks.all_paths():
        cells = notebooks.read(path).cells
        is_solution = [("solution" in cell.metadata.get("tags", [])) for cell in cells]
        secrets += [
            phrases(cell_text(cell)) for cell, secret in zip(cells, is_solution, strict=True) if secret
        ]
        rest = "\n".join(cell_text(c) for c, secret in zip(cells, is_solution, strict=True) if not secret)
        secrets += [phrases(note[0]) for note in TEACHER_NOTE.finditer(rest)]
        public |= phrases(TEACHER_NOTE.sub("", rest))
    for path in BOOK.rglob("*.md"):
        text = path.read_text(encoding="utf-8")
        secrets += [phrases(note[0]) for note in TEACHER_NOTE.finditer(text)]
        public |= phrases(NOTES.sub("", TEACHER_NOTE.sub("", text)))
    notes = [
        note
        for path in (BOOK / "slides").glob("*.md")
        for note in NOTES.findall(path.read_text(encoding="utf-8"))
    ]
    secrets.append(set().union(*map(phrases, notes)))
    secrets = [secret - public for secret in secrets]

    monkeypatch.setenv("JUMPBOARD_REPOSITORY", "https://github.com/OWNER/NAME")
    monkeypatch.setenv("JUMPBOARD_SITE", "https://example.org/class")
    write_student_edition(tmp_path / "student")
    shutil.unpack_archive(tmp_path / "student/html/jumpboard-source.zip", tmp_path / "source")
    assert not (tmp_path / "source/jumpboard/tests").exists()
    (tmp_path / "source/jumpboard/book").rename(tmp_path / "student/unpacked")
    for_students, for_teachers = readable(tmp_path / "student"), readable(html)
    assert all(secret & for_teachers for secret in secrets), "The search must find each in the full edition."
    assert not set().union(*secrets) & for_students
    assert not [phrase for phrase in for_students if "For the teacher" in phrase]
    assert len(notebooks.all_paths(tmp_path / "student" / "notebooks")) == len(notebooks.all_paths())

    site = tmp_path / "student" / "html"
    assert "OWNER/NAME/blob/notebooks/student/routes.ipynb" in (site / "book/routes.html").read_text("utf-8")
    install, opening, *_ = notebooks.read(site / "notebooks/routes.ipynb").cells
    assert install.source.startswith('site = "https://example.org/class/"')
    assert "(https://example.org/class/book/routes.html)" in opening.source
    assert (tmp_path / "source/jumpboard/src/jumpboard/_commit").exists()
