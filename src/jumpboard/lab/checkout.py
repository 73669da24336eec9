"""What a wheel takes from a checkout. Its build runs this file, which imports the standard library alone."""

import json
import subprocess
from pathlib import Path


def experiment_cells(notebook: Path) -> list[str]:
    cells = json.loads(notebook.read_bytes())["cells"]
    return ["".join(cell["source"]) for cell in cells if "experiment" in cell["metadata"].get("tags", [])]


def commit_of(root: Path) -> str:
    """The commit, with `+changes` if `src` is edited."""
    if not (root / ".git").exists():
        return "unknown"

    def git(*arguments: str) -> str:
        command = ["git", "--no-optional-locks", *arguments]
        return subprocess.run(command, cwd=root, capture_output=True, text=True, check=True).stdout.strip()

    try:
        return git("rev-parse", "--short=12", "HEAD") + ("+changes" if git("status", "-s", "src") else "")
    except (OSError, subprocess.CalledProcessError):
        return "unknown"
