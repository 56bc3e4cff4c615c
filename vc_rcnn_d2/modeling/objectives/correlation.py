"""The paper's +Cor: P(Y | X) = softmax(W1 x), for the class of each other region in the image."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from ..losses import context_loss, pair_log_loss
from ..predictors import ContextPredictor, Intervention
from ..regions import Labels
from .objective import Objective, register_objective


@register_objective("correlation")
class Correlation(ContextPredictor, Objective):
    def __init__(
        self, feature_dim: int, num_classes: int, intervention: Intervention | None = None, **_: Any
    ) -> None:
        ContextPredictor.__init__(self, feature_dim, num_classes, intervention)

    def loss(self, x: Tensor, labels: Labels) -> Tensor:
        return context_loss(self(x), *labels)

    def outputs(self, x: Tensor) -> dict[str, Tensor]:
        return dict(zip(("context_from_x", "context_from_y"), self(x), strict=True))

    def scores(
        self, outputs: Mapping[str, Tensor], labels: Labels, class_counts: Tensor
    ) -> dict[str, float]:
        """Log-losses in nats, averaged as in Eq. 6 over the regions that have a partner.

        The attention's query is the very object being predicted, so of the two gaps that shuffling
        opens, only that of x is evidence about x.
        """
        if max(labels.counts) < 2:
            return {}
        x, y = outputs["context_from_x"], outputs["context_from_y"]
        log_prior = class_counts.clamp(
            min=1
        ).log()  # A class unseen in training counts as seen once.
        shuffle = torch.randperm(len(x), generator=torch.Generator().manual_seed(0))
        return {
            "log_loss": _log_loss(x, y, labels),
            "prior_log_loss": _log_loss(log_prior.expand_as(x), torch.zeros_like(y), labels),
            "x_shuffled": _log_loss(x[shuffle], y, labels),
            "y_shuffled": _log_loss(x, y[shuffle], labels),
        }

    def explain(self, x: Tensor, typical: Tensor) -> dict[str, Tensor]:
        from_y = self(typical).from_y  # Averaged out
        return {
            "Predicts": torch.stack([(one + from_y).softmax(1).mean(0) for one in self(x).from_x])
        }


def _log_loss(from_x: Tensor, from_y: Tensor, labels: Labels) -> float:
    total = 0.0
    by_image = (rows.split(list(labels.counts)) for rows in (from_x, from_y, labels.classes))
    for image in zip(*by_image, strict=True):
        if (n := len(image[0])) > 1:
            pairs = pair_log_loss(*(rows[None] for rows in image))[0]
            total += float(pairs.fill_diagonal_(0).sum()) / (n - 1)
    return total / sum(n for n in labels.counts if n > 1)
