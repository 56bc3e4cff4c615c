"""The network: tensors in, tensors out."""

from .backbone import FusedFPN
from .classifier import FusedTrunk, MeanOfBins
from .losses import context_loss, pair_log_loss, self_loss
from .pooler import RegionPooler
from .predictors import ContextLogits, ContextPredictor, Intervention
from .proposals import GroundTruthBoxes
from .roi_heads import VCROIHeads

__all__ = [
    "ContextLogits",
    "ContextPredictor",
    "FusedFPN",
    "FusedTrunk",
    "GroundTruthBoxes",
    "Intervention",
    "MeanOfBins",
    "RegionPooler",
    "VCROIHeads",
    "context_loss",
    "pair_log_loss",
    "self_loss",
]
