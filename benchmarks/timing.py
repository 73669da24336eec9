"""Time several ways of doing one task, side by side."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import torch

from jumpboard.lab.statistics import Interval, mean_interval

HEADER = ["| task | by | seconds | times as fast, with 95% interval |", "|---|---|--:|---|"]


@dataclass(frozen=True)
class Race:
    """The first contender is the baseline."""

    task: str
    contenders: Mapping[str, Callable[[], object]]
    device: str = "cpu"

    def seconds(self, rounds: int) -> dict[str, list[float]]:
        """They take turns, so that a change of load slows all alike. The first turn warms up."""
        times: dict[str, list[float]] = {name: [] for name in self.contenders}
        for _ in range(1 + rounds):
            for name, work in self.contenders.items():
                start = self._clock()
                work()
                times[name].append(self._clock() - start)
        return {name: each[1:] for name, each in times.items()}

    def _clock(self) -> float:
        if self.device == "cpu":
            return time.process_time()
        torch.cuda.synchronize()
        return time.perf_counter()


def rows(task: str, seconds: Mapping[str, list[float]]) -> list[str]:
    """Lines of a Markdown table: the median time, and the geometric mean of each round's speed-up."""
    baseline, *others = seconds
    lines = [f"| {task} | {baseline} | {np.median(seconds[baseline]):.3g} | |"]
    for name in others:
        logs = mean_interval(np.log(seconds[baseline]) - np.log(seconds[name]))
        speed_up = Interval(*np.exp([logs.value, logs.low, logs.high]))
        lines.append(f"| | {name} | {np.median(seconds[name]):.3g} | {speed_up:.2f} |")
    return lines
