"""The feature learns its class's row of P(Y|do(X)), which owes nothing to the rest of its image."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...common.errors import InputError
from ...confounders.tables import Tables
from ..regions import Labels
from .objective import DroppedPairs, TrainingData, register_objective
from .presence import Presence


@register_objective("backdoor")
class Backdoor(Presence):
    rows: Tensor  # (N, N), indexed [x, y]

    def __init__(self, feature_dim: int, num_classes: int, **_: Any) -> None:
        super().__init__(feature_dim, num_classes)
        self.register_buffer("rows", torch.zeros(num_classes, num_classes))

    def table(self, tables: Tables) -> np.ndarray:
        return tables.intervened

    def prepare(self, data: TrainingData) -> DroppedPairs:
        if data.tables is None:
            raise InputError(
                "The objective backdoor needs the tables. Use fewer classes, or presence."
            )
        self.rows.copy_(torch.tensor(self.table(data.tables)))
        return super().prepare(data)

    def forget_data(self) -> None:
        self.rows.zero_()

    def lack(self) -> str | None:
        if self._is_ready(self.rows):
            return None
        return (
            "The objective backdoor has no tables yet. `vc-rcnn train` sets them after the warm-up."
        )

    def targets(self, labels: Labels) -> Tensor:
        return self.rows[labels.classes.to(self.rows.device)]
