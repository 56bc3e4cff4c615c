"""The ResNets' declaration and builders."""

from dataclasses import dataclass
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import Backbone, build_resnet_backbone

from ...kernels import winograd
from .family import FAMILIES, Family, Quantiser, register_backbone
from .resnet import FusedFPN, FusedTrunk
from .resnet_int8 import ResNetQuantiser


@dataclass
class ResNets(Family):
    """Their normalisation and stride position come with their weights."""

    suffix: str
    trunk: str = Family.trunk
    fast_builder: str | None = None
    inherited = ("MODEL.RESNETS.STRIDE_IN_1X1",)

    def title(self, cfg: CfgNode) -> str:
        return f"ResNet-{cfg.MODEL.RESNETS.DEPTH}{self.suffix}"

    def settings(self, cfg: CfgNode) -> dict[str, Any]:
        has_basic_blocks = cfg.MODEL.RESNETS.DEPTH < 50  # They come in one width only.
        return {"MODEL.RESNETS.RES2_OUT_CHANNELS": 64} if has_basic_blocks else {}

    def for_extraction(self, backbone: Backbone) -> None:
        super().for_extraction(backbone)
        backbone.to(memory_format=torch.channels_last)  # As `kernels.product` reads its weights

    def shares_cores_badly(self, precision: str) -> bool:
        """Winograd's strips do, and so do the products of small maps."""
        return precision == "fp32" and winograd.pays_here()

    def quantiser(self, backbone: Backbone) -> Quantiser:
        return ResNetQuantiser(backbone)


FAMILIES["build_resnet_backbone"] = ResNets("", trunk="backbone.")
FAMILIES["build_resnet_fpn_backbone"] = ResNets(
    "-FPN", fast_builder="build_fused_resnet_fpn_backbone"
)


@register_backbone(ResNets(""))
def build_fused_resnet_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> FusedTrunk:
    return FusedTrunk(build_resnet_backbone(cfg, input_shape))


@register_backbone(ResNets("-FPN"))
def build_fused_resnet_fpn_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> FusedFPN:
    return FusedFPN(
        bottom_up=build_resnet_backbone(cfg, input_shape),
        in_features=cfg.MODEL.FPN.IN_FEATURES,
        out_channels=cfg.MODEL.FPN.OUT_CHANNELS,
        norm=cfg.MODEL.FPN.NORM,
        fuse_type=cfg.MODEL.FPN.FUSE_TYPE,
    )
