"""The ResNets' declaration and builders."""

from dataclasses import dataclass
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import Backbone, build_resnet_backbone
from detectron2.modeling.backbone.resnet import BottleneckBlock

from ...kernels import winograd
from ...kernels.convolution import FusedConvolutions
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
        # The shallow ResNets have little memory to save, and would lose a fifth of their speed.
        is_deep = any(isinstance(one, BottleneckBlock) for one in backbone.modules())
        if is_deep and isinstance(backbone, FusedFPN | FusedTrunk):
            backbone.to(memory_format=torch.channels_last).convolve = FusedConvolutions(lean=True)

    def shares_cores_badly(self, cfg: CfgNode, precision: str) -> bool:
        """Winograd's strips and lean products do. A shallow net on small images has few."""
        has_many = cfg.MODEL.RESNETS.DEPTH >= 50 or cfg.INPUT.MIN_SIZE_TEST >= 400
        return precision == "fp32" and winograd.pays_here() and has_many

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
