"""Put the commit into a wheel, so that the runs it records can name their code."""

import runpy
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class StampCommit(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self.folder = tempfile.TemporaryDirectory()
        if version != "editable":
            commit_of = runpy.run_path(f"{self.root}/src/jumpboard/lab/checkout.py")["commit_of"]
            stamp = Path(self.folder.name, "commit")
            stamp.write_text(commit_of(Path(self.root)))
            build_data["force_include"][str(stamp)] = "jumpboard/_commit"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.folder.cleanup()
