"""Data, shared networks, the trainer, statistics, and running and storing experiments."""

from jumpboard.lab.checkpoints import trained
from jumpboard.lab.evaluation import evaluate
from jumpboard.lab.experiment import Experiment
from jumpboard.lab.plans import plan
from jumpboard.lab.tables import book_runs
from jumpboard.lab.trainer import train

__all__ = ["Experiment", "book_runs", "evaluate", "plan", "train", "trained"]
