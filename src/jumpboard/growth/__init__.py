"""Measure where one more block would help a model, and insert it without changing the function."""

from jumpboard.growth.blocks import Block, Layout, bias_block, residual_block
from jumpboard.growth.comparing import Comparison, compare
from jumpboard.growth.deepening import deepen
from jumpboard.growth.growing import added_blocks, grow
from jumpboard.growth.jumping import fallback, jump
from jumpboard.growth.optimizers import extend_optimizer
from jumpboard.growth.outcome import Outcome
from jumpboard.growth.plumbing.labels import CrossEntropy
from jumpboard.growth.probing import probe
from jumpboard.growth.report import Report
from jumpboard.growth.trials import trial
from jumpboard.growth.until_saturated import grow_until_saturated

__all__ = [
    "Block",
    "Comparison",
    "CrossEntropy",
    "Layout",
    "Outcome",
    "Report",
    "added_blocks",
    "bias_block",
    "compare",
    "deepen",
    "extend_optimizer",
    "fallback",
    "grow",
    "grow_until_saturated",
    "jump",
    "probe",
    "residual_block",
    "trial",
]
