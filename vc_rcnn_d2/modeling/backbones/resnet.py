"""Detectron2's ResNet-FPN, with the same weights under the same keys, run for region features."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from detectron2.layers import Conv2d, ShapeSpec
from detectron2.modeling import FPN, Backbone, ResNet
from detectron2.modeling.backbone.resnet import BasicBlock, BasicStem, BottleneckBlock
from torch import Tensor, nn

from ...kernels.convolution import Convolve, FusedConvolutions, active_dtype
from ...kernels.precision import computing_in, pixel_dtype


@dataclass(eq=False)
class PyramidLevel:
    """One output of the FPN, `output_conv(merged)`, of which nothing is computed until needed."""

    fpn: "FusedFPN"
    stage: Tensor
    lateral_conv: Conv2d
    output_conv: Conv2d
    coarser: "PyramidLevel | None"

    @cached_property
    def merged(self) -> Tensor:
        """The lateral connection plus the top-down path."""
        if self.coarser is None:
            return self.fpn.convolve(self.lateral_conv, self.stage, relu=False)
        coarser = self.coarser.merged
        with torch.autocast(coarser.device.type, enabled=False):  # It would widen the copy.
            top_down = F.interpolate(coarser, scale_factor=2.0, mode="nearest")
        merged = self.fpn.convolve(self.lateral_conv, self.stage, relu=False, residual=top_down)
        return merged / 2 if self.fpn._fuse_type == "avg" else merged

    def dense(self) -> Tensor:
        """What the stock FPN returns for this level."""
        return self.fpn.convolve(self.output_conv, self.merged, relu=False)


class FusedFPN(FPN):
    """An FPN that runs on fused kernels and hands `PyramidLevel`s to `RegionPooler`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.convolve: Convolve = FusedConvolutions()

    def forward(self, images: Tensor) -> dict[str, PyramidLevel]:
        stages = run_trunk(self.bottom_up, images, self.convolve)
        levels, coarser = {}, None
        names = self._out_features[: len(self.in_features)]
        for name, stage, lateral_conv, output_conv in zip(
            names[::-1], self.in_features[::-1], self.lateral_convs, self.output_convs, strict=True
        ):
            coarser = PyramidLevel(self, stages[stage], lateral_conv, output_conv, coarser)
            levels[name] = coarser
        return levels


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


def run_trunk(trunk: Any, images: Tensor, convolve: Convolve) -> dict[str, Tensor]:
    """`trunk(images)`, with each convolution of a standard ResNet done by `convolve`."""
    if type(trunk) is not ResNet or type(trunk.stem) is not BasicStem:
        return trunk(images)
    dtype = active_dtype(images)
    with computing_in(_stem_dtype(trunk.stem, images), images.device):
        x = convolve(trunk.stem.conv1, images, relu=True)
        x = F.max_pool2d(x, kernel_size=3, stride=2, padding=1).to(dtype)
    outputs = {}
    for name, stage in zip(trunk.stage_names, trunk.stages, strict=True):
        for block in stage:
            x = _run_block(block, x, convolve)
        outputs[name] = x
    return outputs


def _stem_dtype(stem: BasicStem, images: Tensor) -> torch.dtype:
    """float16 holds every grey level and is quick on a GPU, but gradients would vanish in it."""
    dtype, learns = active_dtype(images), stem.conv1.weight.requires_grad or images.requires_grad
    if dtype == torch.bfloat16 and images.is_cuda and not learns:
        return torch.float16
    return pixel_dtype(dtype)


def _run_block(block: nn.Module, x: Tensor, convolve: Convolve) -> Tensor:
    if type(block) not in (BasicBlock, BottleneckBlock):
        return block(x)
    shortcut, *inner, last = block_layers(block)
    residual = x if shortcut is None else convolve(shortcut, x, relu=False)
    for layer in inner:
        x = convolve(layer, x, relu=True)
    return convolve(last, x, relu=True, residual=residual)


def block_layers(block: Any) -> list[Conv2d]:
    """A residual block's shortcut, or None, and then its convolutions in order."""
    third = [block.conv3] if isinstance(block, BottleneckBlock) else []
    return [block.shortcut, block.conv1, block.conv2, *third]
