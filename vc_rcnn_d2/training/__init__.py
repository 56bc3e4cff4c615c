"""Training that can be left alone: checked first, resumed exactly, stopped safely."""

from .run import Run, plan_run
from .trainer import VCTrainer, evaluate_run, train

__all__ = ["Run", "VCTrainer", "evaluate_run", "plan_run", "train"]
