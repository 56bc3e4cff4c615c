"""ImageNet ResNets: timm's and torchvision's, and those at Detectron2's addresses."""

import re
from typing import Any

import torch
from detectron2.checkpoint.c2_model_loading import convert_c2_detectron_names
from torch import Tensor

from ..errors import InputError
from .parts import TRUNK
from .weights import Weights

_TORCHVISION_PIXELS = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
_MSRA = {
    "INPUT.FORMAT": "BGR",
    "MODEL.PIXEL_MEAN": [103.530, 116.280, 123.675],
    "MODEL.PIXEL_STD": [1.0, 1.0, 1.0],
    "MODEL.RESNETS.STRIDE_IN_1X1": True,
}


def trunk_key(key: str) -> str:
    """torchvision's name for a ResNet tensor, as Detectron2 has it."""
    key = re.sub(r"^layer(\d)", lambda stage: f"res{int(stage[1]) + 1}", key)
    key = re.sub(r"^(?=conv1|bn1)", "stem.", key)
    key = re.sub(r"\bbn(\d)", r"conv\1.norm", key)
    return TRUNK + key.replace("downsample.0", "shortcut").replace("downsample.1", "shortcut.norm")


def convert(source: str, state: dict[str, Tensor], content: dict[str, Any]) -> Weights:
    if "conv1_w" in state:
        return _from_caffe2(source, state)
    if "conv1.weight" not in state and "stem.conv1.weight" not in state:
        raise InputError(
            f"{source} is not a model that can be used here. Give a VC R-CNN, a Detectron2 "
            "ResNet-FPN, or a plain ResNet from timm, torchvision or Detectron2."
        )
    trunk = {
        trunk_key(key): tensor
        for key, tensor in state.items()
        if not re.match(r"(stem\.)?fc\.|linear\.", key)
    }
    if "stem.conv1.weight" in state and content.get("__author__") != "torchvision":
        return Weights(source, trunk)  # Only the user's config knows its pixels and strides.
    pixels = _TORCHVISION_PIXELS | content.get("pretrained_cfg", {})
    settings = {
        "INPUT.FORMAT": "RGB",
        "MODEL.PIXEL_MEAN": [round(255 * value, 9) for value in pixels["mean"]],
        "MODEL.PIXEL_STD": [round(255 * value, 9) for value in pixels["std"]],
        "MODEL.RESNETS.STRIDE_IN_1X1": False,
    }
    return Weights(source, trunk, settings)


def _from_caffe2(source: str, blobs: dict[str, Tensor]) -> Weights:
    blobs = {key: blob for key, blob in blobs.items() if not key.endswith("_momentum")}
    renamed, _ = convert_c2_detectron_names(blobs)
    trunk = {TRUNK + key: blob for key, blob in renamed.items() if re.match(r"stem\.|res\d\.", key)}
    for key in [key for key in trunk if key.endswith(".norm.weight")]:
        # Caffe2 has folded the statistics into the norm's scale and shift.
        norm = key.removesuffix("weight")
        trunk.setdefault(f"{norm}running_mean", torch.zeros_like(trunk[key]))
        trunk.setdefault(f"{norm}running_var", torch.ones_like(trunk[key]))
    # The ResNeXts at the same addresses have their own pixels and strides, set in their configs.
    inner = trunk.get(f"{TRUNK}res2.0.conv2.weight", torch.empty(0, 1))
    is_msra = inner.shape[0] == inner.shape[1] and "conv1_gn_s" not in blobs
    return Weights(source, trunk, dict(_MSRA) if is_msra else {})
