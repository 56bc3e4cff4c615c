"""The network: tensors in, tensors out."""

from .backbones import Family, FusedFPN, FusedTrunk, TimmTrunk, family_of, register_backbone
from .box_heads import MeanOfBins, RegionHead
from .losses import context_loss, pair_log_loss, self_loss
from .objectives import Objective, TrainingData, register_objective
from .pooler import RegionPooler
from .predictors import ContextLogits, ContextPredictor, Intervention
from .proposals import GroundTruthBoxes
from .regions import Labels
from .roi_heads import VCROIHeads

__all__ = [
    "ContextLogits",
    "ContextPredictor",
    "Family",
    "FusedFPN",
    "FusedTrunk",
    "GroundTruthBoxes",
    "Intervention",
    "Labels",
    "MeanOfBins",
    "Objective",
    "RegionHead",
    "RegionPooler",
    "TimmTrunk",
    "TrainingData",
    "VCROIHeads",
    "context_loss",
    "family_of",
    "pair_log_loss",
    "register_backbone",
    "register_objective",
    "self_loss",
]
