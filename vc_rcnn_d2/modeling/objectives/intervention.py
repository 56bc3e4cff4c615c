"""The paper's VC: P(Y | do(X)) = softmax(W1 x + W2 g(y)), over a dictionary of class means."""

import logging
from typing import Any

import torch
from detectron2.config import CfgNode
from torch import Tensor

from ...common.errors import InputError
from ...confounders.class_means import class_means
from ...dictionary import Dictionary
from ..predictors import Intervention
from .correlation import Correlation
from .objective import DroppedPairs, TrainingData, register_objective

logger = logging.getLogger(__name__)


@register_objective("intervention")
class CausalIntervention(Correlation):
    intervention: Intervention

    def __init__(
        self,
        feature_dim: int,
        num_classes: int,
        attention_dim: int = 512,
        dictionary: Dictionary | None = None,
        collider_share: float | None = None,
    ) -> None:
        """`collider_share` of all pairs are left out of the loss, as chosen by NCC."""
        attention = Intervention(feature_dim, num_classes, attention_dim)
        super().__init__(feature_dim, num_classes, attention)
        self._collider_share = collider_share
        if dictionary is not None:
            self.set_dictionary(dictionary)

    @classmethod
    def options(cls, cfg: CfgNode) -> dict[str, Any]:
        vc = cfg.MODEL.VC
        return {
            "attention_dim": vc.ATTENTION_DIM,
            "dictionary": Dictionary.load(vc.DICTIONARY, vc.PRIOR) if vc.DICTIONARY else None,
            "collider_share": vc.NCC.DROPPED_SHARE if vc.NCC.ENABLED else None,
        }

    def prepare(self, data: TrainingData) -> DroppedPairs:
        z, prior = self.intervention.dictionary, self.intervention.prior
        if self.lack():
            logger.info("Computing the confounder dictionary.")
            self.set_dictionary(
                class_means(data.features(), data.classes, data.class_names, z.shape[1])
            )
        if self._collider_share is None:
            return {}

        from ...confounders.colliders import find_collider_pairs  # SciPy is slow to import.

        dropped = find_collider_pairs(data.features(), z[prior > 0], self._collider_share)
        logger.info(f"NCC drops {sum(map(len, dropped.values()))} pairs.")
        return dropped

    def forget_data(self) -> None:
        self.intervention.dictionary.zero_()
        self.intervention.prior.zero_()

    def set_dictionary(self, dictionary: Dictionary) -> None:
        needed = tuple(self.intervention.dictionary.shape)
        if dictionary.entries.shape != needed:
            raise InputError(
                f"MODEL.VC.DICTIONARY has (classes, width) {dictionary.entries.shape}, and the "
                f"model needs {needed}. Run `vc-rcnn dictionary` on the training data."
            )
        self.intervention.dictionary.copy_(torch.as_tensor(dictionary.entries))
        self.intervention.prior.copy_(torch.as_tensor(dictionary.prior))

    def lack(self) -> str | None:
        if self._is_ready(self.intervention.prior):
            return None
        return (
            "The intervention has no dictionary. Set MODEL.VC.DICTIONARY to a file from "
            "`vc-rcnn dictionary`, or train with `vc-rcnn train`, which computes one."
        )

    def rate_factor(self, parameter: str, solver: CfgNode) -> float:
        is_slowed = parameter.startswith("intervention.") and solver.OPTIMIZER == "adamw"
        return solver.ADAMW_ATTENTION_LR_FACTOR if is_slowed else 1.0

    def explain(self, x: Tensor, typical: Tensor) -> dict[str, Tensor]:
        return super().explain(x, typical) | {"Attends to": self.intervention.attention(x)}
