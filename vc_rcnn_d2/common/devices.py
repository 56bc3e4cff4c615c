"""The device that a model runs on, and its memory."""

import ctypes
import platform

import torch

from .errors import InputError, reading

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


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


def reuse_freed_memory() -> None:
    """Have glibc keep freed feature maps, up to 1 GB, for the next image.

    By default it returns them to the kernel, and faulting them in again can take longer than the
    convolution that fills them.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 1 << 29)
        libc.mallopt(_M_TRIM_THRESHOLD, 1 << 30)
        libc.mallopt(_M_ARENA_MAX, 1)  # Or each thread would keep maps that no other can reuse.


def sent(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """`tensor.to(device)`, without waiting for the work that a GPU has queued."""
    if device.type == "cuda" and tensor.is_cpu:
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)
