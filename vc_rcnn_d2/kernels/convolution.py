"""Convolution, frozen batch norm, residual sum and ReLU as one step, in training too.

The norm is folded in, and the rest is one kernel of oneDNN or cuDNN, or else plain torch.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import torch
import torch.nn.functional as F
from detectron2.layers import Conv2d, FrozenBatchNorm2d
from torch import Tensor

from . import product, winograd
from .probing import pattern, probed

mkldnn = torch.ops.mkldnn
Window = tuple[Any, Any, Any, int]  # Stride, padding, dilation, groups


class Convolve(Protocol):
    def __call__(
        self, layer: Conv2d, x: Tensor, *, relu: bool, residual: Tensor | None = None
    ) -> Tensor:
        """layer(x) + residual, then ReLU if asked. The residual may be overwritten."""


def is_foldable(layer: Conv2d) -> bool:
    return layer.norm is None or isinstance(layer.norm, FrozenBatchNorm2d)


def frozen_norm(layer: Conv2d) -> tuple[Tensor, Tensor]:
    """The layer's norm as a factor on its weight, (C, 1, 1, 1), and a shift of its output, (C,)."""
    norm = layer.norm
    if norm is None:
        ones = layer.weight.new_ones(layer.out_channels)
        return ones.view(-1, 1, 1, 1), torch.zeros_like(ones)
    scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
    return scale.view(-1, 1, 1, 1), norm.bias - norm.running_mean * scale


def folded(layer: Conv2d) -> tuple[Tensor, Tensor]:
    """The weight and bias of the one convolution that equals the layer with its norm."""
    scale, shift = frozen_norm(layer)
    bias = shift if layer.bias is None else shift + layer.bias * scale.view(-1)
    return layer.weight * scale, bias


def geometry(layer: Conv2d) -> Window:
    return layer.stride, layer.padding, layer.dilation, layer.groups


def active_dtype(x: Tensor) -> torch.dtype:
    device = x.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else x.dtype


class PackedWeights:
    """A weight in oneDNN's layout for each input shape, with one copy of each layout.

    Given another shape's layout, oneDNN converts it at every call, far slower than it convolves.
    """

    def __init__(self, pack: Callable[[torch.Size], Tensor]) -> None:
        self._pack = pack
        self._by_shape: dict[torch.Size, Tensor] = {}
        self._by_layout: dict[bytes, Tensor] = {}

    def __call__(self, shape: torch.Size) -> Tensor:
        if shape not in self._by_shape:
            packed = self._pack(shape)
            layout = mkldnn._get_mkldnn_serialized_md(packed).numpy().tobytes()
            self._by_shape[shape] = self._by_layout.setdefault(layout, packed)
        return self._by_shape[shape]


@dataclass
class _Constants:
    stamp: tuple[object, ...]
    scale: Tensor
    shift: Tensor
    kernel: tuple[Callable[[torch.Size], Tensor], Tensor] | None = None
    tiled: tuple[Tensor, Tensor] | None = None  # The weights and bias for Winograd's method


class FusedConvolutions:
    """A `Convolve` that leaves the layers as they are, and keeps what it derives from them."""

    def __init__(self, lean: bool = False) -> None:
        """`lean` keeps no copy of the weights that meet small maps. It wants them channels last."""
        self._lean = lean
        self._constants: dict[Conv2d, _Constants] = {}

    def __reduce__(self) -> tuple[type, tuple[bool]]:
        return type(self), (self._lean,)  # oneDNN's packed weights cannot be copied or pickled.

    def __call__(
        self, layer: Conv2d, x: Tensor, *, relu: bool, residual: Tensor | None = None
    ) -> Tensor:
        if not is_foldable(layer):
            return _finish(layer(x), residual, relu)
        dtype = active_dtype(x)
        x = x.to(dtype, memory_format=torch.channels_last)
        if residual is not None:
            residual = residual.to(dtype, memory_format=torch.channels_last)
        constants = self._constants_of(layer, dtype)

        tracked = x.requires_grad or (residual is not None and residual.requires_grad)
        if layer.weight.requires_grad or tracked:
            bias = constants.shift
            if layer.bias is not None:
                bias = bias + (layer.bias * constants.scale.view(-1)).to(dtype)
            return _Trainable.apply(x, layer.weight, bias, residual, constants.scale, layer, relu)
        if residual is None and winograd.suits(x, layer.weight, geometry(layer)):
            if constants.tiled is None:
                weight, bias = folded(layer)
                constants.tiled = winograd.transformed(weight), bias
            return winograd.convolve(x, *constants.tiled, relu)
        if self._lean and product.suits(x, layer):
            y = product.convolve(x, layer, constants.scale, constants.shift)
            return _finish(y, residual, relu)
        if constants.kernel is None:
            constants.kernel = _frozen_kernel(layer, x)
        weight_for, bias = constants.kernel
        return _fused(layer, x, weight_for(x.shape), bias, residual, relu, overwrite=True)

    def _constants_of(self, layer: Conv2d, dtype: torch.dtype) -> _Constants:
        # Loading weights raises their version counters, and moving them changes their address.
        frozen = [tensor for tensor in layer._parameters.values() if tensor is not None]
        frozen = [tensor for tensor in frozen if not tensor.requires_grad]
        frozen += layer.norm._buffers.values() if layer.norm is not None else ()
        versions = [tensor._version for tensor in frozen if tensor is not None]
        stamp = (dtype, torch.is_inference_mode_enabled(), layer.weight.data_ptr(), *versions)
        known = self._constants.get(layer)
        if known is None or known.stamp != stamp:
            scale, shift = frozen_norm(layer)
            known = self._constants[layer] = _Constants(stamp, scale, shift.to(dtype))
        return known


class _Trainable(torch.autograd.Function):
    """The fused kernels have no gradient of their own."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        bias: Tensor,
        residual: Tensor | None,
        scale: Tensor,
        layer: Conv2d,
        relu: bool,
    ) -> Tensor:
        kernel = torch.empty_like(weight, dtype=x.dtype, memory_format=torch.channels_last)
        torch.mul(weight, scale, out=kernel)
        y = _fused(layer, x, kernel, bias, residual, relu, overwrite=False)
        ctx.save_for_backward(x, weight, kernel, scale, y if relu else None)
        ctx.geometry = geometry(layer)
        return y

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, kernel, scale, rectified = ctx.saved_tensors
        grad = grad.contiguous(memory_format=torch.channels_last)
        if rectified is not None:
            grad = torch.ops.aten.threshold_backward.default(grad, rectified, 0)
        *window, groups = ctx.geometry
        grad_x, grad_kernel, grad_bias = torch.ops.aten.convolution_backward.default(
            grad, x, kernel, [len(kernel)], *window, False, [0, 0], groups, ctx.needs_input_grad[:3]
        )
        grad_weight = None
        if ctx.needs_input_grad[1]:  # In the weight's own layout, which several processes expect.
            grad_weight = torch.mul(grad_kernel, scale, out=torch.empty_like(weight))
        grad_residual = grad if ctx.needs_input_grad[3] else None
        return grad_x, grad_weight, grad_bias, grad_residual, None, None, None


def _runs_on_cudnn(x: Tensor) -> bool:
    """In half precision, separate passes for the bias, sum and ReLU outlast the convolution."""
    has_cudnn = torch.backends.cudnn.enabled and not torch.version.hip
    return x.is_cuda and x.dtype in (torch.bfloat16, torch.float16) and has_cudnn


def _runs_on_onednn(x: Tensor) -> bool:
    return x.is_cpu and x.dtype in (torch.float32, torch.bfloat16) and onednn_works(x.dtype)


@probed("oneDNN's fused convolution")
def onednn_works(dtype: torch.dtype) -> bool:
    x, weight, residual = (
        pattern(*shape).to(dtype, memory_format=torch.channels_last)
        for shape in ((2, 16, 9, 7), (16, 16, 3, 3), (2, 16, 5, 4))
    )
    bias, window = pattern(16).to(dtype), ((2, 2), (1, 1), (1, 1), 1)
    plain = F.conv2d(x.float(), weight.float(), bias.float(), *window)
    found = [
        _on_onednn(x, _packed(lambda: weight, window)(x.shape), bias, window, None, relu=True),
        _on_onednn(x, weight, bias, window, residual.clone(), relu=False),
    ]
    wanted = torch.stack([plain.relu(), plain + residual])
    tolerance = 1e-5 if dtype == torch.float32 else 2e-2
    return bool(torch.dist(torch.stack(found).float(), wanted) < tolerance * wanted.norm())


def _packed(weight: Callable[[], Tensor], window: Window) -> PackedWeights:
    stride, padding, *rest = window
    return PackedWeights(
        lambda shape: mkldnn._reorder_convolution_weight(weight(), padding, stride, *rest, shape)
    )


def _on_onednn(
    x: Tensor, weight: Tensor, bias: Tensor, window: Window, residual: Tensor | None, relu: bool
) -> Tensor:
    """Overwrites the residual."""
    stride, padding, dilation, groups = window
    convolution = weight, bias, padding, stride, dilation, groups
    if residual is None:
        return mkldnn._convolution_pointwise(x, *convolution, "relu" if relu else "none", [], "")
    then: tuple[object, ...] = "add", 1.0, "relu" if relu else None, [], ""
    return mkldnn._convolution_pointwise_.binary(residual, x, *convolution, *then)


def _frozen_kernel(layer: Conv2d, x: Tensor) -> tuple[Callable[[torch.Size], Tensor], Tensor]:
    """The folded weight for any input shape, and the bias."""
    dtype = x.dtype

    def weight() -> Tensor:
        return folded(layer)[0].to(dtype, memory_format=torch.channels_last)

    bias = folded(layer)[1].to(dtype)
    if not _runs_on_onednn(x):
        kept = weight()
        return lambda shape: kept, bias
    return _packed(weight, geometry(layer)), bias  # Folded anew for each shape, to save a copy


def _fused(
    layer: Conv2d,
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    residual: Tensor | None,
    relu: bool,
    *,
    overwrite: bool,
) -> Tensor:
    if relu and _runs_on_cudnn(x):
        if residual is None:
            return torch.cudnn_convolution_relu(x, weight, bias, *geometry(layer))
        return torch.cudnn_convolution_add_relu(x, weight, residual, 1, bias, *geometry(layer))
    if not _runs_on_onednn(x):
        return _finish(F.conv2d(x, weight, bias, *geometry(layer)), residual, relu)
    # The variant that is not in place transposes the residual, which is slower than a copy.
    total = residual if overwrite or residual is None else residual.clone()
    return _on_onednn(x, weight, bias, geometry(layer), total, relu)


def _finish(y: Tensor, residual: Tensor | None, relu: bool) -> Tensor:
    if residual is not None:
        y += residual
    return y.relu_() if relu else y
