"""Probe, grow and certify a PyTorch model."""

from jumpboard import hermite, ntk
from jumpboard.growth import added_blocks, compare, deepen, grow, jump, probe, trial
from jumpboard.guarantees import certify

__version__ = "0.3.0"

__all__ = [
    "added_blocks",
    "certify",
    "compare",
    "deepen",
    "grow",
    "hermite",
    "jump",
    "ntk",
    "probe",
    "trial",
]
