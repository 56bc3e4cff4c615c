"""The precision that a model runs with."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from ..common.errors import InputError
from .int8 import weight_levels
from .probing import probed

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def has_native_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return _cpu_has_bfloat16()


@probed("The test for bfloat16", instead="float32 is used", quiet_if_false=True)
def _cpu_has_bfloat16() -> bool:
    return torch.cpu._is_avx512_bf16_supported() and torch.ops.mkldnn._is_mkldnn_bf16_supported()


def native_precision(device: torch.device) -> str:
    return "bf16" if has_native_bfloat16(device) else "fp32"


def resolve_precision(precision: str, device: torch.device, allowed: tuple[str, ...]) -> str:
    if precision == "auto":
        return native_precision(device)
    if precision not in allowed:
        raise InputError(f"The precision is {precision!r}; use auto, {', '.join(allowed)}.")
    if precision == "int8" and device.type != "cpu":
        raise InputError("int8 runs on CPUs only. Use the precision auto, or hide the GPU.")
    if precision == "int8" and not weight_levels():
        return native_precision(device)
    return precision


def pixel_dtype(dtype: torch.dtype) -> torch.dtype:
    """bfloat16 cannot tell neighbouring grey levels apart, which would be most of its error."""
    return torch.float32 if dtype == torch.bfloat16 else dtype


@contextmanager
def computing_in(dtype: torch.dtype, device: torch.device) -> Iterator[None]:
    """Autocast to `dtype`. float32 means all 24 bits, so TF32 is off."""
    reduced = dtype != torch.float32
    with _exact_float32(), torch.autocast(device.type, dtype if reduced else None, enabled=reduced):
        yield


@contextmanager
def _exact_float32() -> Iterator[None]:
    backends: Any = torch.backends
    # torch 2.9 replaced `allow_tf32`, which raises once a caller has used the new switches.
    if hasattr(backends, "fp32_precision"):
        name, exact = "fp32_precision", ("ieee", "none")
        operators = [backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn]
        operators += backends.mkldnn.matmul, backends.mkldnn.conv
    else:
        name, exact, operators = "allow_tf32", (False,), [backends.cuda.matmul, backends.cudnn]  # type: ignore[assignment]
    rounding = [(one, was) for one in operators if (was := getattr(one, name)) not in exact]
    try:
        for operator, _ in rounding:
            setattr(operator, name, exact[0])
        yield
    finally:
        for operator, was in rounding:
            setattr(operator, name, was)
