"""Which of the trainer's fast paths to take."""

import os
from dataclasses import dataclass

import torch

LEVELS = ("plain", "tuned", "compiled")


@dataclass(frozen=True)
class Tuning:
    """The defaults are the plain path. No option changes the batches or the learning rates."""

    bfloat16: bool = False
    graph: bool = False  # replay each update as one CUDA graph
    compile: bool = False


def default_tuning(device: torch.device) -> Tuning:
    """The tuned path on CUDA, unless `JUMPBOARD_TUNING` says otherwise, and the plain path elsewhere."""
    level = os.environ.get("JUMPBOARD_TUNING") or "tuned"
    if level not in LEVELS:
        raise ValueError(f"JUMPBOARD_TUNING is {level!r}; set it to one of {', '.join(LEVELS)}.")
    if device.type != "cuda" or level == "plain":
        return Tuning()
    has_bfloat16 = torch.cuda.get_device_capability(device) >= (8, 0)  # older cards emulate it, slowly
    return Tuning(bfloat16=has_bfloat16, graph=True, compile=level == "compiled")
