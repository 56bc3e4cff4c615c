"""One module for each context objective. Importing a module registers it."""

from . import backdoor, correlation, intervention, presence  # noqa: F401
from .objective import DroppedPairs, Objective, TrainingData, objective_named, register_objective

__all__ = ["DroppedPairs", "Objective", "TrainingData", "objective_named", "register_objective"]
