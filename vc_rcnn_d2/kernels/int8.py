"""One convolution or linear layer in 8-bit integers, on oneDNN.

A map is held as bytes q that stand for (q - zero) * step, with a step for each channel. oneDNN
takes one step for a whole map, so the channels' steps are folded into the weights on either side.
"""

from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .convolution import PackedWeights, Window, active_dtype
from .probing import pattern, probed

# A weight's largest magnitude. Without VNNI, pairs of products must fit in 16 bits.
FULL, HALVED = 127, 63
_POINTWISE = (1, 1), (0, 0), (1, 1), 1
# 1 gives each input channel its own range and leaves the weights uneven; 0 evens the weights out.
_PER_CHANNEL = 0.3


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
        self,
        weight: Tensor,
        bias: Tensor,
        window: Window,
        levels: int,
        mean: Tensor,
        source: Code,
        result: Code | None = None,
        added: Code | None = None,
    ) -> None:
        """`mean` is that of each input channel. With no `result`, the output is floating point."""
        exact = weight * source.shape.view(1, -1, 1, 1)
        steps = exact.abs().amax((1, 2, 3)).clamp(min=1e-12) / levels
        rounded = (exact / steps.view(-1, 1, 1, 1)).round()
        # Rounding shifts each output by its error times the mean input; the bias takes that back.
        error = rounded * steps.view(-1, 1, 1, 1) - exact
        bias = bias - error.sum((2, 3)) @ (mean / source.shape)
        if result is not None:
            steps, bias = steps / result.shape, bias / result.shape
        self.source, self.result, self.added = source, result, added
        self.window = window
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


class Int8Linear:
    """Floating point in and out. Its inputs' channels each have a `low`, a `high` and a `mean`."""

    def __init__(
        self, layer: nn.Linear, levels: int, low: Tensor, high: Tensor, mean: Tensor
    ) -> None:
        weight = layer.weight.float()
        span = (high - low).clamp(min=max(float((high - low).mean()) / 4, 1e-12))
        # As in SmoothQuant (Xiao et al. 2023), the weights take over part of the channels' spread.
        shape = span**_PER_CHANNEL / weight.abs().amax(0).clamp(min=1e-6) ** (1 - _PER_CHANNEL)
        code = Code.covering(span, shape)
        origin = (low + high) / 2 - 127.5 * code.step * shape
        self._scale = 1 / (code.step * shape)
        self._shift = 0.5 - origin * self._scale  # The half makes truncation round.
        bias = weight @ origin + (0 if layer.bias is None else layer.bias)
        self._layer = Int8Layer(
            weight[..., None, None], bias, _POINTWISE, levels, mean - origin, code
        )

    def __call__(self, x: Tensor) -> Tensor:
        coded = torch.addcmul(self._shift, x, self._scale).clamp_(0, 255).to(torch.int16).byte()
        column = coded.reshape(1, -1, 1, x.shape[-1]).permute(0, 3, 1, 2)
        y = self._layer(column, False, None, active_dtype(x))
        return y.permute(0, 2, 3, 1).reshape(*x.shape[:-1], -1)


def weight_levels() -> int:
    """The most that this machine computes rightly, or 0."""
    return FULL if _works_in_full() else HALVED if _works_halved() else 0


def _agrees(levels: int) -> bool:
    weight = pattern(16, 32, 3, 3)
    x = (255 * pattern(1, 32, 6, 5).abs()).round().to(memory_format=torch.channels_last)
    window, code = ((1, 1), (1, 1), (1, 1), 1), Code(torch.ones(32), 1.0)
    quick = Int8Layer(weight, torch.zeros(16), window, levels, x.mean((0, 2, 3)), code)
    wanted = F.conv2d(x, weight, None, *window)
    found = quick(x.byte(), False, None, torch.float32)
    twice = quick(x.byte(), False, found.clone(), torch.float32)
    return bool(
        max(torch.dist(found, wanted), torch.dist(twice / 2, wanted)) < 0.02 * wanted.norm()
    )


@probed("oneDNN's int8 convolution", instead="7-bit weights are tried", quiet_if_false=True)
def _works_in_full() -> bool:
    return _agrees(FULL)


@probed("oneDNN's int8 convolution", instead="floating point is used")
def _works_halved() -> bool:
    return _agrees(HALVED)
