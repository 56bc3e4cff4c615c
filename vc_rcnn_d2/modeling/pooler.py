"""Detectron2's multi-level RoIAlign, over plain feature maps or a `FusedFPN`'s levels."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.layers import ROIAlign, ShapeSpec
from detectron2.modeling.poolers import ROIPooler
from detectron2.structures import Boxes
from torch import Tensor

from ..common.devices import sent
from ..kernels.separable import pool_then_convolve, roi_align
from .backbones.resnet import PyramidLevel

FeatureMaps = Mapping[str, Tensor | PyramidLevel]  # A backbone's outputs, (B, C, H, W), by name

# Pooling nine shifted copies of a bin and convolving them costs as much as this many dense pixels.
_PIXELS_PER_BIN = 2


class RegionPooler(ROIPooler):
    """Boxes may stay on the CPU, which spares a GPU from being waited for.

    `inclusive_corners` is the authors' level rule, in which a box is x2 - x1 + 1 pixels wide.
    """

    def __init__(
        self,
        output_size: int,
        scales: Sequence[float],
        *args: Any,
        inclusive_corners: bool = False,
        **kwargs: Any,
    ) -> None:
        # The level rule needs strides that are powers of two, but a lone level may have any.
        super().__init__(output_size, scales if len(scales) > 1 else [1.0], *args, **kwargs)
        self.level_poolers[0].spatial_scale = scales[0]
        self.inclusive_corners = inclusive_corners

    @classmethod
    def for_levels(cls, cfg: CfgNode, levels: Sequence[ShapeSpec]) -> "RegionPooler":
        head = cfg.MODEL.ROI_BOX_HEAD
        return cls(
            output_size=head.POOLER_RESOLUTION,
            scales=[1 / level.stride for level in levels],
            sampling_ratio=head.POOLER_SAMPLING_RATIO,
            pooler_type=head.POOLER_TYPE,
            inclusive_corners=cfg.MODEL.VC.CONVENTIONS == "authors",
        )

    def forward(self, levels: Sequence[Tensor | PyramidLevel], boxes: list[Boxes]) -> Tensor:
        """(R, C, K, K), in the order of the boxes."""
        corners = torch.cat([image.tensor for image in boxes]).cpu()
        images = torch.repeat_interleave(torch.tensor([len(image) for image in boxes]))
        rois = torch.cat([images[:, None], corners], dim=1)
        assigned = self._assign_levels(corners)

        pooled = []
        for index, (level, align) in enumerate(zip(levels, self.level_poolers, strict=True)):
            own = rois[assigned == index]
            # Training visits every level, so that every weight has a gradient. The coarsest is
            # computed anyway, and gives the result its shape where there are no boxes at all.
            if len(own) or self.training or (len(rois) == 0 and level is levels[-1]):
                pooled.append(_pool(level, own, align))
        by_level = torch.cat(pooled)
        place = assigned.argsort(stable=True).argsort()
        return by_level.index_select(0, sent(place, by_level.device))

    def _assign_levels(self, corners: Tensor) -> Tensor:
        """Eq. 1 of the FPN paper, counted from the finest level."""
        margin, epsilon = (1, 1e-6) if self.inclusive_corners else (0, 1e-8)
        size = (corners[:, 2:] - corners[:, :2] + margin).prod(1).sqrt()
        level = self.canonical_level + torch.log2(size / self.canonical_box_size + epsilon)
        return level.floor().clamp(self.min_level, self.max_level).long() - self.min_level


def _is_separable(maps: Tensor, align: ROIAlign) -> bool:
    """A GPU has torchvision's kernel, and would be slowed by a loop over boxes."""
    return maps.is_cpu and isinstance(align, ROIAlign)


def _pool(level: Tensor | PyramidLevel, rois: Tensor, align: ROIAlign) -> Tensor:
    if isinstance(level, PyramidLevel):
        merged = level.merged
        if _is_separable(merged, align):
            bins = len(rois) * align.output_size[0] * align.output_size[1]
            if level.output_conv.norm is None and bins * _PIXELS_PER_BIN < merged[:, 0].numel():
                return pool_then_convolve(merged, level.output_conv, rois, align)
            return roi_align(level.dense(), rois, align)
        level = level.dense()
    elif _is_separable(level, align) and not level.is_contiguous():
        return roi_align(level, rois, align)  # Channels last, as from a FusedTrunk.
    # The stock layer casts boxes to the map's type, and bfloat16 would move them by 8 pixels.
    with torch.autocast(level.device.type, enabled=False):
        wide = level.to(torch.float32, memory_format=torch.contiguous_format)
        return align(wide, sent(rois, level.device)).to(level.dtype)
