"""The commands behind the Makefile, which also work without make."""

import argparse
import contextlib
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence

from tools import BUILD, ROOT, notebooks, site
from tools.claims_page import write_claims_page
from tools.student import write_student_edition


def book(options: argparse.Namespace) -> None:
    """Execute the notebooks that changed, under _build/, and render the site."""
    print(f"Open {site.execute_and_render() / 'index.html'}")


def render(options: argparse.Namespace) -> None:
    """Render the site from the committed outputs."""
    print(f"Open {site.render() / 'index.html'}")


def refresh(options: argparse.Namespace) -> None:
    """Rewrite the stale notebooks, or the named ones, and the list of claims."""
    paths = notebooks.notebook_paths(options.chapters) if options.chapters else notebooks.all_paths()
    chosen = [path for path in paths if options.chapters or notebooks.is_stale(notebooks.read(path))]
    notebooks.execute_all((path, path) for path in chosen)
    write_claims_page()


def gpu(options: argparse.Namespace) -> None:
    """Run the chapters' GPU plans under papermill: all into the book, or one chapter's into your store."""
    from tools.gpu import run_book, run_chapter  # PyTorch is slow to import

    if options.chapter:
        print(f"Open {run_chapter(options.chapter, options.minutes or 10, options.size)} in JupyterLab")
        return
    print(run_book(options.minutes, options.size))
    refresh(argparse.Namespace(chapters=[]))


def lab(options: argparse.Namespace) -> None:
    """Open JupyterLab. Small tensors run fastest on one thread, above all on a busy machine."""
    command = [sys.executable, "-m", "jupyterlab", "book/start-here.ipynb"]
    with contextlib.suppress(KeyboardInterrupt):
        subprocess.run(command, cwd=ROOT, env=notebooks.ONE_THREAD | os.environ)


def diff(options: argparse.Namespace) -> None:
    """Show what changed in the chapters since a commit, as text without outputs."""
    as_text = f"{shlex.quote(sys.executable)} -m jupytext --from ipynb --to py:percent --output -"
    command = ["git", "-c", f"diff.notebook.textconv={as_text}", "diff", options.since, "--", "*.ipynb"]
    subprocess.run(command, cwd=ROOT)


def student(options: argparse.Namespace) -> None:
    """Write the notebooks and the site without solutions."""
    write_student_edition(BUILD / "student")
    print(f"Hand out {BUILD / 'student'}")


def pdf(options: argparse.Namespace) -> None:
    """Typeset the committed outputs with XeLaTeX."""
    if not (shutil.which("xelatex") and shutil.which("latexmk")):
        raise RuntimeError(
            "The PDF needs xelatex and latexmk. On Debian or Ubuntu: "
            "apt-get install texlive-xetex fonts-freefont-otf latexmk"
        )
    folder = site.render(builder="latex")
    command = ["latexmk", "-pdf", "-interaction=nonstopmode", "-halt-on-error", "jumpboard.tex"]
    if subprocess.run(command, cwd=folder, capture_output=True).returncode:
        raise RuntimeError(f"XeLaTeX failed; see {folder / 'jumpboard.log'}")
    print(f"Open {folder / 'jumpboard.pdf'}")


def test(options: argparse.Namespace) -> None:
    """Run the tests, which include the site's build, then nbval on every notebook."""
    pytest = [sys.executable, "-m", "pytest", "-q", "-n", "auto", f"--maxprocesses={notebooks.MAX_AT_ONCE}"]
    for arguments in (["--dist=worksteal", "tests"], ["--dist=loadfile", "--nbval", "book"]):
        if subprocess.run(pytest + arguments, cwd=ROOT, env=os.environ | notebooks.ONE_THREAD).returncode:
            raise RuntimeError("Some tests failed.")


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m tools", description=__doc__)
    commands = parser.add_subparsers(required=True, metavar="command")
    actions = {"site": render} | {
        action.__name__: action for action in (book, refresh, gpu, lab, diff, student, pdf, test)
    }
    for name, action in actions.items():
        commands.add_parser(name, help=action.__doc__).set_defaults(action=action)
    commands.choices["refresh"].add_argument("chapters", nargs="*")
    commands.choices["diff"].add_argument("since", nargs="?", default="HEAD")
    commands.choices["gpu"].add_argument("chapter", nargs="?")
    commands.choices["gpu"].add_argument(
        "--minutes", type=float, help="default: 10 for a chapter, and no limit for all"
    )
    commands.choices["gpu"].add_argument("--size", choices=("full", "toy"), default="full")
    options = parser.parse_args(argv)
    try:
        options.action(options)
    except (ValueError, RuntimeError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
