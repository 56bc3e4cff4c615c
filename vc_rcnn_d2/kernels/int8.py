"""One convolution in 8-bit integers, on oneDNN.

A map is held as bytes q that stand for (q - zero) * step, with a step for each channel. oneDNN
takes one step for a whole map, so the channels' steps are folded into the weights on either side.
"""

from dataclasses import dataclass
from functools import partial

import torch
from detectron2.layers import Conv2d
from torch import Tensor

from .convolution import PackedWeights, folded, geometry
from .probing import pattern, probed


@dataclass
class Code:
    """How a map is held. Maps that are added share `shape`, and differ only in `step`."""

    shape: Tensor
    step: float
    zero: int = 0

    @classmethod
    def covering(cls, peak: Tensor, shape: Tensor, signed: bool = False) -> "Code":
        top = max(float((peak / shape).max()), 1e-12)
        return cls(shape, top / 127, 128) if signed else cls(shape, top / 255)


class Int8Layer:
    def __init__(
        self, layer: Conv2d, mean: Tensor, source: Code, result: Code | None, added: Code | None
    ) -> None:
        weight, bias = folded(layer)
        exact = weight * source.shape.view(1, -1, 1, 1)
        steps = exact.abs().amax((1, 2, 3)).clamp(min=1e-12) / 127
        rounded = (exact / steps.view(-1, 1, 1, 1)).round()
        # Rounding shifts each output by its error times the mean input; the bias takes that back.
        error = rounded * steps.view(-1, 1, 1, 1) - exact
        bias = bias - error.sum((2, 3)) @ (mean / source.shape)
        if result is not None:
            steps, bias = steps / result.shape, bias / result.shape
        self.source, self.result, self.added = source, result, added
        self.window = geometry(layer)
        self.steps, self.bias = steps, bias
        self.zeros = torch.zeros_like(steps, dtype=torch.long)
        packing = rounded.to(torch.int8), steps, source.step, source.zero, *self.window
        self.weight_for = PackedWeights(partial(torch.ops.onednn.qconv_prepack, *packing))

    def __call__(
        self, x: Tensor, relu: bool, residual: Tensor | None, dtype: torch.dtype
    ) -> Tensor:
        convolve = torch.ops.onednn.qconv2d_pointwise
        coded = x, self.source.step, self.source.zero
        inputs = *coded, self.weight_for(x.shape), self.steps, self.zeros
        output = (self.result.step, self.result.zero, None) if self.result else (1.0, 0, dtype)
        then: tuple[object, ...] = "relu" if relu else "none", [], ""
        if residual is None:
            return convolve(*inputs, self.bias, *self.window, *output, *then)
        added = (self.added.step, self.added.zero) if self.added else (1.0, 0)
        return convolve.binary(
            *inputs, residual, self.bias, *self.window, *output, *added, "sum", 1.0, *then
        )


@probed("oneDNN's int8 convolution", instead="floating point is used")
def int8_works() -> bool:
    """Without VNNI, sums of large products saturate."""
    with torch.random.fork_rng(devices=[]):
        layer = Conv2d(32, 16, 3, padding=1, bias=False)
    layer.weight.copy_(pattern(16, 32, 3, 3))
    x = (255 * pattern(1, 32, 6, 5).abs()).round().to(memory_format=torch.channels_last)
    quick = Int8Layer(layer, x.mean((0, 2, 3)), Code(torch.ones(32), 1.0), None, None)
    wanted = layer(x)
    found = quick(x.byte(), False, None, torch.float32)
    twice = quick(x.byte(), False, found.clone(), torch.float32)
    return bool(
        max(torch.dist(found, wanted), torch.dist(twice / 2, wanted)) < 0.02 * wanted.norm()
    )
