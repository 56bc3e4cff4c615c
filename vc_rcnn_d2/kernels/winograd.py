"""A 3 × 3 convolution as Winograd's F(4 × 4, 3 × 3) (Lavin and Gray 2016), in float32 on a CPU.

Each 6 × 6 tile d gives 4 × 4 outputs Aᵀ[(G g Gᵀ) ⊙ (Bᵀ d B)]A, with a quarter of the direct
method's multiplications. Each two-sided transform is one product with a Kronecker square.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from .matrices import times, uses_onednn

_B = torch.tensor(
    [
        [4.0, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
_G = torch.tensor([[6.0, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_A = torch.tensor(
    [[1.0, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]
)
_OF_TILES, _OF_WEIGHTS, _OF_PRODUCTS = (torch.kron(one, one) for one in (_B, _G, _A))
_CONSTANT = 7  # The product that Aᵀ adds to every output alike, and so the bias's place
# With fewer pixels, reading weights four times as large costs more than the method saves.
_LEAST_PIXELS = 500
_LEAST_CHANNELS = 128  # With AVX-512, the direct method wins on fewer.
_MOST_THREADS = 2  # A strip is too small to share among more.


def pays_here() -> bool:
    """It has been measured to win on AVX2 and on AMD's AVX-512, and not tried elsewhere."""
    return torch.backends.cpu.get_cpu_capability() == "AVX2" or uses_onednn()


def suits(x: Tensor, weight: Tensor, window: tuple[object, ...]) -> bool:
    return (
        x.is_cpu
        and x.dtype == torch.float32
        and weight.shape[2:] == (3, 3)
        and window == ((1, 1), (1, 1), (1, 1), 1)
        and x.shape[2] * x.shape[3] >= _LEAST_PIXELS
        and torch.get_num_threads() <= _MOST_THREADS
        and pays_here()
        and (x.shape[1] >= _LEAST_CHANNELS or not uses_onednn())
    )


def transformed(weight: Tensor) -> Tensor:
    """(K, C, 3, 3) to (36, C, K)."""
    taps = weight.permute(2, 3, 1, 0).reshape(9, -1)
    return (_OF_WEIGHTS @ taps).view(36, weight.shape[1], weight.shape[0])


def convolve(x: Tensor, weights: Tensor, bias: Tensor, relu: bool) -> Tensor:
    """`x` and the result are (B, C, H, W), channels last. `weights` are `transformed`."""
    count, channels, height, width = x.shape
    rows, columns = -(-height // 4), -(-width // 4)
    padded = F.pad(
        x.permute(0, 2, 3, 1), (0, 0, 1, 4 * columns + 1 - width, 1, 4 * rows + 1 - height)
    )
    tiles = padded.unfold(1, 6, 4).unfold(2, 6, 4).permute(0, 4, 5, 1, 2, 3)
    out = x.new_empty(count, rows, 4, columns, 4, len(bias))
    # A strip's tiles stay in the cache, and are about as large as the weights that they meet.
    strip = -(-channels // columns) * (4 if uses_onednn() else 1)  # Its calls cost more.
    for own_tiles, own_out in zip(tiles, out, strict=True):
        for part, result in zip(own_tiles.split(strip, 2), own_out.split(strip), strict=True):
            products = times(times(_OF_TILES, part.reshape(36, -1)).view(36, -1, channels), weights)
            products[_CONSTANT] += bias
            pixels = times(_OF_PRODUCTS, products.view(36, -1)).view(4, 4, len(result), columns, -1)
            torch.clamp_min(pixels.permute(2, 0, 3, 1, 4), 0 if relu else -torch.inf, out=result)
    whole = out.view(count, 4 * rows, 4 * columns, -1)
    return whole[:, :height, :width].contiguous().permute(0, 3, 1, 2)
