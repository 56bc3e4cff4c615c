"""Detectron2's ResNet-FPN, with the same weights under the same keys, run for region features."""

from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode
from detectron2.layers import Conv2d, ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, FPN, ResNet, build_resnet_backbone
from detectron2.modeling.backbone.resnet import BasicBlock, BasicStem, BottleneckBlock
from torch import Tensor, nn

from .convolution import Convolve, FusedConvolutions


class PyramidLevel:
    """One output of the FPN, `output_conv(merged)`, of which nothing is computed until needed."""

    def __init__(
        self,
        fpn: "FusedFPN",
        stage: Tensor,
        lateral_conv: Conv2d,
        output_conv: Conv2d,
        coarser: "PyramidLevel | None",
    ) -> None:
        self.output_conv = output_conv
        self._fpn, self._stage, self._lateral_conv, self._coarser = (
            fpn,
            stage,
            lateral_conv,
            coarser,
        )

    @cached_property
    def merged(self) -> Tensor:
        """The lateral connection plus the top-down path."""
        if self._coarser is None:
            return self._fpn.convolve(self._lateral_conv, self._stage, relu=False)
        coarser = self._coarser.merged
        with torch.autocast(coarser.device.type, enabled=False):  # It would widen the copy.
            top_down = F.interpolate(coarser, scale_factor=2.0, mode="nearest")
        merged = self._fpn.convolve(self._lateral_conv, self._stage, relu=False, residual=top_down)
        return merged / 2 if self._fpn._fuse_type == "avg" else merged

    def dense(self) -> Tensor:
        """What the stock FPN returns for this level."""
        return self._fpn.convolve(self.output_conv, self.merged, relu=False)


class FusedFPN(FPN):
    """An FPN that runs on fused kernels and hands `PyramidLevel`s to `RegionPooler`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.convolve: Convolve = FusedConvolutions()

    def forward(self, images: Tensor) -> dict[str, PyramidLevel]:
        stages = self.stages(images)
        levels, coarser = {}, None
        names = self._out_features[: len(self.in_features)]
        for name, stage, lateral_conv, output_conv in zip(
            names[::-1], self.in_features[::-1], self.lateral_convs, self.output_convs, strict=True
        ):
            coarser = PyramidLevel(self, stages[stage], lateral_conv, output_conv, coarser)
            levels[name] = coarser
        return levels

    def stages(self, images: Tensor) -> dict[str, Tensor]:
        """The trunk's outputs, as `self.bottom_up(images)` gives them."""
        trunk = self.bottom_up
        if type(trunk) is not ResNet or type(trunk.stem) is not BasicStem:
            return trunk(images)
        x = _max_pool(self.convolve(trunk.stem.conv1, images, relu=True))
        outputs = {}
        for name, stage in zip(trunk.stage_names, trunk.stages, strict=True):
            for block in stage:
                x = self._block(block, x)
            outputs[name] = x
        return outputs

    def _block(self, block: nn.Module, x: Tensor) -> Tensor:
        if type(block) not in (BasicBlock, BottleneckBlock):
            return block(x)
        shortcut, *inner, last = block_layers(block)
        residual = x if shortcut is None else self.convolve(shortcut, x, relu=False)
        for layer in inner:
            x = self.convolve(layer, x, relu=True)
        return self.convolve(last, x, relu=True, residual=residual)


def block_layers(block: Any) -> list[Conv2d]:
    """A residual block's shortcut, or None, and then its convolutions in order."""
    third = [block.conv3] if isinstance(block, BottleneckBlock) else []
    return [block.shortcut, block.conv1, block.conv2, *third]


def _max_pool(x: Tensor) -> Tensor:
    """The stem's 3 × 3 maximum at stride 2, of a rectified map."""
    if x.requires_grad or not x.is_cpu or x.element_size() > 2:
        return F.max_pool2d(x, kernel_size=3, stride=2, padding=1)
    # Non-negative floats order as their bits do, and integer maxima are three times as fast.
    bits = x.view(torch.int16) if x.is_floating_point() else x
    for _ in ("rows", "columns"):
        even, odd = bits[:, :, 0::2], bits[:, :, 1::2]
        bits = torch.maximum(even, odd)
        torch.maximum(bits[:, :, 1:], odd[:, :, :-1], out=bits[:, :, 1:])
        bits = bits.mT
    return bits.view(x.dtype)


@BACKBONE_REGISTRY.register()
def build_fused_resnet_fpn_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> FusedFPN:
    return FusedFPN(
        bottom_up=build_resnet_backbone(cfg, input_shape),
        in_features=cfg.MODEL.FPN.IN_FEATURES,
        out_channels=cfg.MODEL.FPN.OUT_CHANNELS,
        norm=cfg.MODEL.FPN.NORM,
        fuse_type=cfg.MODEL.FPN.FUSE_TYPE,
    )
