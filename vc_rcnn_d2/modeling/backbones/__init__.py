"""One module for each family of backbones."""

from . import resnet_family  # noqa: F401
from .family import Family, family_of, register_backbone
from .resnet import FusedFPN, FusedTrunk
from .timm_trunk import TimmTrunk

__all__ = ["Family", "FusedFPN", "FusedTrunk", "TimmTrunk", "family_of", "register_backbone"]
