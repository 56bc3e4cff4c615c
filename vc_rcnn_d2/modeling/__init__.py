"""The network: tensors in, tensors out."""

from .backbone import FusedFPN
from .losses import context_loss, pair_log_loss, self_loss
from .pooler import RegionPooler
from .predictors import ContextLogits, ContextPredictor, Intervention
from .roi_heads import GroundTruthBoxes, VCROIHeads

__all__ = [
    "ContextLogits",
    "ContextPredictor",
    "FusedFPN",
    "GroundTruthBoxes",
    "Intervention",
    "RegionPooler",
    "VCROIHeads",
    "context_loss",
    "pair_log_loss",
    "self_loss",
]
