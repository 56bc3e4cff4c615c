"""The fair correlational baseline: from x alone, which other classes are in the image."""

from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ...common.devices import sent
from ..losses import mean_over_regions
from ..predictors import linear
from ..regions import Labels
from .objective import DroppedPairs, Objective, TrainingData, register_objective


@register_objective("presence")
class Presence(Objective):
    """Binary cross-entropy, summed over all classes but the region's own."""

    base_logits: Tensor  # Of P(Y), (N,)

    def __init__(self, feature_dim: int, num_classes: int, **_: Any) -> None:
        super().__init__(feature_dim, num_classes)
        self.departure = linear(feature_dim, num_classes, deviation=0.01)
        self.register_buffer("base_logits", torch.zeros(num_classes))

    def prepare(self, data: TrainingData) -> DroppedPairs:
        if data.tables is not None:
            self.base_logits.copy_(torch.tensor(data.tables.base_rates).logit())
        return {}

    def forward(self, x: Tensor) -> Tensor:
        """(R, d) to logits (R, N)."""
        return self.base_logits + self.departure(x)

    def targets(self, labels: Labels) -> Tensor:
        """(R, N), from 0 to 1."""
        classes, counts = labels.classes, torch.tensor(labels.counts)
        images = sent(torch.repeat_interleave(counts), classes.device)
        present = torch.zeros(len(counts), len(self.base_logits), device=classes.device)
        return present.index_put_((images, classes), present.new_ones(()))[images]

    def loss(self, x: Tensor, labels: Labels) -> Tensor:
        return mean_over_regions(self._log_losses(self(x), labels))

    def outputs(self, x: Tensor) -> dict[str, Tensor]:
        return {"context_logits": self(x)}

    def scores(
        self, outputs: Mapping[str, Tensor], labels: Labels, class_counts: Tensor
    ) -> dict[str, float]:
        logits = outputs["context_logits"]
        guesses = {"log_loss": logits, "prior_log_loss": self.base_logits.cpu().expand_as(logits)}
        return {name: float(self._log_losses(one, labels).mean()) for name, one in guesses.items()}

    def _log_losses(self, logits: Tensor, labels: Labels) -> Tensor:
        losses = F.binary_cross_entropy_with_logits(
            logits, self.targets(labels).to(logits), reduction="none"
        )
        return losses.scatter(1, labels.classes[:, None], 0).sum(1)
