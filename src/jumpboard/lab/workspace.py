"""Where a run happens: its device, its cache and the time that it has left."""

import math
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

import torch
from tqdm import tqdm


class OutOfTime(BaseException):
    """The time allowed ran out in the middle of a run. Like Ctrl-C, it passes `except Exception`."""


def cache_folder() -> Path:
    """The home of downloads, checkpoints and, by default, the reader's own records."""
    if given := os.environ.get("JUMPBOARD_CACHE"):
        return Path(given).expanduser()
    try:
        import platformdirs
    except ImportError:  # as on a bare PyTorch image, which is Linux
        return Path("~/.cache/jumpboard").expanduser()
    return platformdirs.user_cache_path("jumpboard")


def best_device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda")
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")


@dataclass(frozen=True)
class Workspace:
    """The circumstances of a run. None of them changes its measurements by more than rounding does."""

    device: torch.device = field(default_factory=best_device)
    cache: Path = field(default_factory=cache_folder)
    deadline: float = math.inf  # on the clock of time.time()
    progress: bool = False
    saves: list[Path] = field(default_factory=list, compare=False)  # checkpoints written, for the report

    @property
    def is_out_of_time(self) -> bool:
        return time.time() > self.deadline

    def check_time(self) -> None:
        """Every long loop calls this, so that a study stops when it was asked to."""
        if self.is_out_of_time:
            raise OutOfTime

    def bar(self, label: str, done: int, total: int, delay: float = 0) -> tqdm:
        """Plain text on one line, which leaves nothing behind in a saved notebook."""
        quiet = {"disable": not self.progress or done == total, "delay": delay, "mininterval": 1}
        return tqdm(desc=label, initial=done, total=total, leave=False, position=0, **quiet)

    @contextmanager
    def activated(self) -> Iterator[None]:
        """Within the block, data, training and evaluation use this workspace unless they are given one."""
        token = ACTIVE.set(self)
        try:
            yield
        finally:
            ACTIVE.reset(token)


ACTIVE: ContextVar[Workspace | None] = ContextVar("workspace", default=None)


def current_workspace() -> Workspace:
    """That of the run in progress; outside one, the best device with no time limit."""
    return ACTIVE.get() or Workspace()
