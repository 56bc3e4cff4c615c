"""`vc-rcnn env`. It works where torch or Detectron2 is missing, since that may be the bug."""

import argparse
import platform
from importlib import metadata

from .. import __version__
from ..common.files import user_cache

_PACKAGES = (
    "torch torchvision detectron2 timm transformers huggingface_hub numpy pillow h5py pyarrow"
)


def run(arguments: argparse.Namespace) -> None:
    facts = {
        "vc_rcnn_d2": __version__,
        "Python": platform.python_version(),
        "system": platform.platform(),
    }
    for name in _PACKAGES.split():
        facts[name] = next(
            (one.version for one in metadata.distributions(name=name)), "not installed"
        )
    try:
        facts |= _computing()
    except Exception as error:
        facts["models"] = f"cannot run: {error!r}"
    for name, fact in (facts | {"cache": str(user_cache())}).items():
        print(f"{name:<20}{fact}")


def _computing() -> dict[str, str]:
    import torch

    from ..common.devices import available_device
    from ..kernels import convolution, int8, matrices, winograd
    from ..kernels.precision import DTYPES, native_precision

    device = available_device(None)
    precision, on_cpu = native_precision(device), device.type == "cpu"
    processor = f"{torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} threads"
    levels = int8.weight_levels() if on_cpu else 0
    gpus = "" if on_cpu else f"{torch.cuda.device_count()} x {torch.cuda.get_device_name()}"
    return {
        "device": f"cpu ({processor})" if on_cpu else f"{gpus}, CUDA {torch.version.cuda}",
        "precision": precision,
        "fused convolution": "on"
        if on_cpu and convolution.onednn_works(DTYPES[precision])
        else "off",
        "Winograd, in fp32": "on" if on_cpu and winograd.pays_here() else "off",
        "matrix products": "oneDNN's" if on_cpu and matrices.uses_onednn() else "torch's",
        "int8": f"available, with {levels.bit_length() + 1}-bit weights"
        if levels
        else "not available",
    }
