"""The device, the precision and the allocator that a model runs with."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from .errors import InputError, reading

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def default_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def available_device(name: str | None) -> torch.device:
    """The named device, or by default the best. A GPU that was asked for is never replaced."""
    with reading(f"The device {name!r}", "Use cpu, cuda or cuda:N.", RuntimeError):
        device = torch.device(name or default_device())
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        why = (
            "this machine shows no such GPU" if torch.version.cuda else "this torch is a CPU build"
        )
        raise InputError(f"The device is {name}, but {why}. Name the device cpu, or name none.")
    return device


def has_native_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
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
    return precision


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


def reuse_freed_memory() -> None:
    """Have glibc keep freed feature maps, up to 1 GB, for the next image.

    By default it returns them to the kernel, and faulting them in again can take longer than the
    convolution that fills them.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 1 << 29)
        libc.mallopt(_M_TRIM_THRESHOLD, 1 << 30)
