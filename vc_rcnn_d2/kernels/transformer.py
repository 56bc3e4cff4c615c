"""A transformer's linear layers and attention on oneDNN, for inference where MKL is slow.

torch's own attention uses MKL in bfloat16 too, and is then no faster than in float32.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from .convolution import active_dtype
from .matrices import linear, times, uses_onednn

_LEAST_SCORES = 2**14  # Of one head. For fewer, a call for each head costs more than it saves.
_MOST_SCORES = 2**20  # At a time, so that memory does not grow with the square of the tokens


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
    is_float32 = active_dtype(input) == input.dtype == weight.dtype == torch.float32
    if not is_float32 or weight.dim() != 2 or input.dim() < 2 or not input.numel():
        return None
    return linear(input, weight, bias)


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
        or dtype not in (torch.float32, torch.bfloat16)
        or not (query.dim() == 4 and query.shape[:2] == key.shape[:2] == value.shape[:2])
        or query.shape[2] * key.shape[2] < _LEAST_SCORES
        or not query.numel()
    ):
        return None
    query = query * (query.shape[3] ** -0.5 if scale is None else scale)
    # The softmax ignores this shift. It makes the scores small, and bfloat16 rounds those finely.
    key = key - key.mean(2, keepdim=True)
    heads = (one.to(dtype).contiguous().flatten(0, 1) for one in (query, key, value))
    parts = [
        times(_softmax(linear(some_queries, keys)), values)
        for queries, keys, values in zip(*heads, strict=True)
        for some_queries in queries.split(max(_MOST_SCORES // len(keys), 1))
    ]
    return torch.cat(parts).view(*query.shape[:3], -1)


def _softmax(scores: Tensor) -> Tensor:
    if scores.dtype == torch.bfloat16:  # Faster in spite of the two copies
        return scores.to_mkldnn().softmax(1).to_dense()
    return scores.softmax(1)


_STAND_INS: dict[object, Callable[..., Tensor | None]] = {
    F.linear: _linear,
    F.scaled_dot_product_attention: _attention,
}
