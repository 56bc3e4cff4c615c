"""Matrix products without gradients, on oneDNN where MKL is slow.

torch hands float32 products to MKL, which runs at half speed on AMD's processors with AVX-512.
"""

from contextlib import suppress
from functools import cache
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from .probing import pattern, probed


@cache
def mkl_is_slow() -> bool:
    with suppress(OSError):
        is_amd = "AuthenticAMD" in Path("/proc/cpuinfo").read_text()
        return is_amd and torch.backends.cpu.get_cpu_capability() == "AVX512"
    return False


def uses_onednn() -> bool:
    return mkl_is_slow() and onednn_works()


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x Wᵀ + b, on a CPU. In bfloat16, torch uses oneDNN by itself."""
    if x.dtype == torch.float32 and uses_onednn():
        return _on_onednn(x, weight, bias)
    return F.linear(x, weight, bias)


def times(a: Tensor, b: Tensor) -> Tensor:
    """a @ b, for two matrices or two stacks of them."""
    if a.dim() == 2:
        return linear(a, b.T)
    return torch.stack(list(map(times, a, b))) if uses_onednn() else torch.bmm(a, b)


def pack(weight: Tensor, shape: torch.Size) -> Tensor:
    """The weight in the layout that oneDNN likes for inputs of that shape."""
    return torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), shape[:-1].numel())


def packed_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    bias = bias if bias is None else bias.to(x.dtype).contiguous()  # Its stride would be ignored.
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


def _on_onednn(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    # With gaps between its rows, a weight would be a thousand times slower.
    return packed_linear(x, weight if weight.T.is_contiguous() else weight.contiguous(), bias)


@probed("oneDNN's linear layer")
def onednn_works() -> bool:
    x, weight, bias = pattern(2, 9, 16), pattern(16, 24).T, pattern(24)
    wanted = F.linear(x, weight, bias)
    found = _on_onednn(x, weight, bias), packed_linear(x, pack(weight, x.shape), bias)
    return all(torch.dist(one, wanted) < 1e-5 * wanted.norm() for one in found)
