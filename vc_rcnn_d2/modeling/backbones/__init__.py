"""One module for each family of backbones."""

from .family import Family, family_of, register_backbone
from .resnet import FusedFPN, FusedTrunk

__all__ = ["Family", "FusedFPN", "FusedTrunk", "family_of", "register_backbone"]
