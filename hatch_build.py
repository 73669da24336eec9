"""Put the chapters' experiments into a wheel, and the commit, so that its runs can name their code."""

import json
import runpy
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class AddExperiments(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self.folder = tempfile.TemporaryDirectory()
        if version == "editable":
            return
        root = Path(self.root)
        checkout = runpy.run_path(str(root / "src/jumpboard/lab/checkout.py"))
        stamp = root / "src/jumpboard/_commit"  # the source archive has one, and no git
        files = {} if stamp.exists() else {"_commit": checkout["commit_of"](root)}
        for notebook in root.glob("book/*.ipynb"):
            sources = checkout["experiment_cells"](notebook)
            cells = [{"source": source, "metadata": {"tags": ["experiment"]}} for source in sources]
            files[f"_book/{notebook.name}"] = json.dumps({"cells": cells})
        for name, text in files.items():
            path = Path(self.folder.name, Path(name).name)
            path.write_text(text)
            build_data["force_include"][str(path)] = f"jumpboard/{name}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.folder.cleanup()
