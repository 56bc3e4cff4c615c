"""Box heads beside Detectron2's own: pooled bins (R, C, K, K) in, features (R, d) out."""

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import ROI_BOX_HEAD_REGISTRY
from torch import Tensor, nn

_FLOOR = 1e-6  # Consumers take a row of zeros for padding.


@ROI_BOX_HEAD_REGISTRY.register()
class RegionHead(nn.Module):
    """The paper's two layers, made small for a trunk that already knows its objects."""

    @configurable
    def __init__(self, input_shape: ShapeSpec, *, hidden_dim: int, feature_dim: int) -> None:
        super().__init__()
        self.fc1 = nn.Linear(
            input_shape.channels * input_shape.height * input_shape.width, hidden_dim
        )
        self.fc2 = nn.Linear(hidden_dim, feature_dim)
        self.output_shape = ShapeSpec(channels=feature_dim)

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: ShapeSpec) -> dict[str, object]:
        widths = {
            "hidden_dim": cfg.MODEL.REGION_HEAD.HIDDEN_DIM,
            "feature_dim": cfg.MODEL.ROI_BOX_HEAD.FC_DIM,
        }
        return {"input_shape": input_shape, **widths}

    def forward(self, pooled: Tensor) -> Tensor:
        bins = pooled.flatten(1)
        hidden = self.fc1(
            F.layer_norm(bins, bins.shape[1:])
        ).relu()  # Trunks differ widely in scale.
        return F.threshold(self.fc2(hidden), _FLOOR, _FLOOR)


@ROI_BOX_HEAD_REGISTRY.register()
class MeanOfBins(nn.Module):
    """Base features: the trunk's own, averaged over the box."""

    def __init__(self, cfg: CfgNode, input_shape: ShapeSpec) -> None:
        super().__init__()
        self.output_shape = ShapeSpec(channels=input_shape.channels)

    def forward(self, pooled: Tensor) -> Tensor:
        return pooled.mean((2, 3), dtype=torch.float32)
