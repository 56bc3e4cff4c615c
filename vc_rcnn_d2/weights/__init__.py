"""Strict, atomic, self-describing checkpoints, and importers for other people's weights."""

from .checkpoint import Description, save_checkpoint
from .fitting import TrainedModel, load_into, load_trained
from .reading import FINAL, SHIPPED, read_weights
from .weights import Weights

__all__ = [
    "FINAL",
    "SHIPPED",
    "Description",
    "TrainedModel",
    "Weights",
    "load_into",
    "load_trained",
    "read_weights",
    "save_checkpoint",
]
