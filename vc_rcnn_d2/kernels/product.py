"""A small map's convolution as one matrix product with the layer's own weight, in float32.

oneDNN needs a packed copy of the weight, in up to five layouts as the map's shape varies. For small
images those copies would take more memory than all the maps.
"""

import torch
import torch.nn.functional as F
from detectron2.layers import Conv2d
from torch import Tensor

from . import matrices, winograd

# On larger maps, oneDNN's fused norm, sum and ReLU save more than its copies cost.
_MOST_PIXELS = 2000


def suits(x: Tensor, layer: Conv2d) -> bool:
    return (
        x.is_cpu
        and x.dtype == torch.float32
        and (layer.groups, layer.dilation) == (1, (1, 1))
        and x.shape[2] * x.shape[3] <= _MOST_PIXELS * layer.stride[0] * layer.stride[1]
        and winograd.pays_here()  # Elsewhere, oneDNN may be far ahead of the plain product.
    )


def convolve(x: Tensor, layer: Conv2d, scale: Tensor, shift: Tensor) -> Tensor:
    """`x` and the result are (B, C, H, W), channels last. `scale` and `shift` are the norm's."""
    pixels = x.permute(0, 2, 3, 1)
    (height, width), (down, across), (above, beside) = (
        layer.kernel_size,
        layer.stride,
        layer.padding,
    )
    if above or beside:
        pixels = F.pad(pixels, (0, 0, beside, beside, above, above))
    windows = pixels.unfold(1, height, down).unfold(2, width, across).permute(0, 1, 2, 4, 5, 3)
    taps = layer.weight.permute(0, 2, 3, 1).flatten(1)
    y = matrices.linear(windows.reshape(-1, taps.shape[1]), taps, layer.bias)
    torch.addcmul(shift, y, scale.view(-1), out=y)
    return y.unflatten(0, windows.shape[:3]).permute(0, 3, 1, 2)
