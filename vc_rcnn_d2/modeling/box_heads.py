"""Box heads beside Detectron2's own: pooled bins (R, C, K, K) in, features (R, d) out."""

import torch
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import ROI_BOX_HEAD_REGISTRY
from torch import Tensor, nn


@ROI_BOX_HEAD_REGISTRY.register()
class MeanOfBins(nn.Module):
    """Base features: the trunk's own, averaged over the box."""

    def __init__(self, cfg: CfgNode, input_shape: ShapeSpec) -> None:
        super().__init__()
        self.output_shape = ShapeSpec(channels=input_shape.channels)

    def forward(self, pooled: Tensor) -> Tensor:
        return pooled.mean((2, 3), dtype=torch.float32)
