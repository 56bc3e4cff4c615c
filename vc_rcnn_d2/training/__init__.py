"""Training that can be left alone: checked first, resumed exactly, stopped safely."""

from .process import evaluate_run, train
from .run import Run, plan_run
from .trainer import VCTrainer

__all__ = ["Run", "VCTrainer", "evaluate_run", "plan_run", "train"]
