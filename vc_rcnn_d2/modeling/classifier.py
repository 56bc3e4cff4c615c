"""Base features: an ImageNet ResNet's last stage, averaged over each box."""

import torch
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import (
    BACKBONE_REGISTRY,
    ROI_BOX_HEAD_REGISTRY,
    Backbone,
    ResNet,
    build_resnet_backbone,
)
from torch import Tensor, nn

from .backbone import run_trunk
from .convolution import FusedConvolutions


class FusedTrunk(Backbone):
    """A ResNet with no FPN on top."""

    def __init__(self, bottom_up: ResNet) -> None:
        super().__init__()
        self.bottom_up, self.convolve = bottom_up, FusedConvolutions()

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        return run_trunk(self.bottom_up, images, self.convolve)

    def output_shape(self) -> dict[str, ShapeSpec]:
        return self.bottom_up.output_shape()

    @property
    def size_divisibility(self) -> int:
        return 32


@BACKBONE_REGISTRY.register()
def build_fused_resnet_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> FusedTrunk:
    return FusedTrunk(build_resnet_backbone(cfg, input_shape))


@ROI_BOX_HEAD_REGISTRY.register()
class MeanOfBins(nn.Module):
    """A box head with no weights."""

    def __init__(self, cfg: CfgNode, input_shape: ShapeSpec) -> None:
        super().__init__()
        self.output_shape = ShapeSpec(channels=input_shape.channels)

    def forward(self, pooled: Tensor) -> Tensor:
        return pooled.mean((2, 3), dtype=torch.float32)
