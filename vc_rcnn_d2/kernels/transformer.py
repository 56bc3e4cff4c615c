"""A transformer's linear layers and attention on oneDNN, for inference where MKL is slow.

torch's own attention uses MKL in bfloat16 too, and is then no faster than in float32.
"""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import product
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from .convolution import PackedWeights, active_dtype
from .matrices import linear, pack, packed_linear, times, uses_onednn

_LEAST_SCORES = 2**14  # Of one head. For fewer, a call for each head costs more than it saves.
_MOST_SCORES = 2**20  # At a time, so that memory does not grow with the square of the tokens
_LARGEST_SUM = 2.0**80  # Of a row's powers. Their product with the values cannot overflow.
_DTYPES = torch.float32, torch.bfloat16

_packed = WeakIdKeyDictionary()  # For each parameter, its state when it was packed, and the result


def on_onednn(device: torch.device) -> AbstractContextManager[object]:
    """For running a model without gradients. What oneDNN does not suit is left to torch."""
    return _OnOneDnn() if device.type == "cpu" and uses_onednn() else nullcontext()


class _OnOneDnn(TorchFunctionMode):
    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        stand_in = None if torch.is_grad_enabled() else _STAND_INS.get(function)
        result = stand_in(*args, **kwargs) if stand_in else None
        return function(*args, **kwargs) if result is None else result


def _linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor | None:
    dtype = active_dtype(input)
    if (
        dtype not in _DTYPES
        or weight.dtype != dtype
        or not isinstance(weight, nn.Parameter)  # It would be packed for one use.
        or weight.is_inference()  # It would not tell when it changes.
        or weight.dim() != 2
        or input.dim() < 2
        or not input.numel()
    ):
        return None
    stamp = weight.data_ptr(), weight._version
    known = _packed.get(weight)
    if known is None or known[0] != stamp:
        known = _packed[weight] = stamp, PackedWeights(partial(pack, weight.detach()))
    return packed_linear(input.to(dtype), known[1](input.shape), bias)


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor | None:
    """softmax(Q Kᵀ) V for (B, heads, tokens, C), a head at a time so that it stays in the cache."""
    dtype = active_dtype(query)
    if (
        attn_mask is not None
        or dropout_p
        or is_causal
        or dtype not in _DTYPES
        or not (query.dim() == 4 and query.shape[:2] == key.shape[:2] == value.shape[:2])
        or query.shape[2] * key.shape[2] < _LEAST_SCORES
        or not query.numel()
    ):
        return None
    (images, heads, tokens, width), step = query.shape, max(_MOST_SCORES // key.shape[2], 1)
    scale = width**-0.5 if scale is None else scale
    # The softmax ignores the shift. It makes the scores small, and bfloat16 rounds those finely.
    key = (key - key.mean(2, keepdim=True)).mul_(scale / math.log(2))
    query, key, value = (one.to(dtype).contiguous() for one in (query, key, value))
    # Token by token, which is how the next layer reads it
    result = value.new_empty(images, tokens, heads, value.shape[3]).transpose(1, 2)
    for image, head, first in product(range(images), range(heads), range(0, tokens, step)):
        rows = image, head, slice(first, first + step)
        _attend(query[rows], key[image, head], value[image, head], result[rows])
    return result


def _attend(queries: Tensor, keys: Tensor, values: Tensor, result: Tensor) -> None:
    """The softmax is in base 2. Each row's scores average 0, so its sum cannot vanish."""
    powers = linear(queries, keys).exp2_()
    sums = powers.sum(1, keepdim=True)
    if float(sums.max()) > _LARGEST_SUM:  # Seldom, so the usual pass for the peak waits till now.
        scores = linear(queries, keys)
        powers = scores.sub_(scores.amax(1, keepdim=True)).exp2_()
        sums = powers.sum(1, keepdim=True)
    torch.div(times(powers, values), sums, out=result)


_STAND_INS: dict[object, Callable[..., Tensor | None]] = {
    F.linear: _linear,
    F.scaled_dot_product_attention: _attention,
}
