"""The form to which every weights file is converted."""

from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from ..confounders.tables import Tables
from .checkpoint import Description


@dataclass
class Weights:
    """A file's tensors under our keys, with the config values that they need."""

    source: str
    state: dict[str, Tensor]  # Under our model's keys
    # Config values that these weights are wrong without, though they would load cleanly.
    settings: dict[str, Any] = field(default_factory=dict)
    description: Description | None = None  # Where the weights are a whole VC R-CNN
    training_state: dict[str, Any] | None = None
    tables: Tables | None = None
