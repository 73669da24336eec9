"""`hermite.sample` against two other samplers of fractional Gaussian noise."""

import importlib
from collections.abc import Callable, Iterator

import torch
from fbm import FBM

from benchmarks.timing import Race
from jumpboard import hermite

ALPHA = 0.4
HURST = 1 - ALPHA / 2


def races(device: str, toy: bool) -> Iterator[Race]:
    count, length = (16, 64) if toy else (1000, 4096)
    contenders: dict[str, Callable[[], object]] = {}
    try:
        noise = importlib.import_module("stochastic.processes.noise").FractionalGaussianNoise(HURST, length)
        contenders["`stochastic`"] = lambda: [noise.sample(length) for _ in range(count)]
    except ImportError:
        print("For the faster baseline: pip install --no-deps stochastic==0.6.0")
    process = FBM(length, HURST, length, method="daviesharte")
    contenders |= {
        "`fbm`": lambda: [process.fgn() for _ in range(count)],
        "`hermite.sample`, float64": lambda: hermite.sample(count, length, ALPHA, 1, dtype=torch.float64),
        "`hermite.sample`, float32": lambda: hermite.sample(count, length, ALPHA, 1, dtype=torch.float32),
    }
    yield Race(f"{count:,} sequences of length {length:,}", contenders)
