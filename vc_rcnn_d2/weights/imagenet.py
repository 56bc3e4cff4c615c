"""ImageNet ResNets: timm's and torchvision's, and those at Detectron2's addresses."""

import re
from pathlib import Path
from typing import Any

import torch
from detectron2.checkpoint.c2_model_loading import convert_c2_detectron_names
from torch import Tensor

from ..common.errors import InputError
from .weights import Weights

TRUNK = "backbone.bottom_up."
_TORCHVISION_PIXELS = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
# timm's other ResNets differ in layers that have no weights, such as blurring before each stride.
_PLAIN = re.compile(r"((tv|ssl|swsl|ig|gluon|wide)_)?resnex?t\d+(_\d+x\d+d|_2|_v1b)?")
_BLURRED = re.compile(r"resnex?t(blur|aa)\d+")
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
            "ResNet-FPN, or a plain ResNet from timm, torchvision or Detectron2. Other timm models "
            "go in MODEL.TIMM.NAME, or beside --config-file timm_base_features.yaml."
        )
    _require_plain(source, content)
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


def _require_plain(source: str, content: dict[str, Any]) -> None:
    """timm names the architecture in its config.json, its training checkpoints and its files."""
    named = content.get("architecture") or content.get("arch")
    changed = sorted(set(content.get("model_args") or ()) - {"num_classes"})
    if isinstance(named, str) and not _PLAIN.fullmatch(named):
        kind = named
    elif blurred := _BLURRED.search(Path(source).name):
        kind = blurred[0]
    elif changed:
        kind = f"ResNet with its own {changed[0]}"
    else:
        return
    raise InputError(
        f"{source} is a {kind}, which computes other things from the same weights than a plain "
        "ResNet. Give a plain one, such as timm/resnet50.tv_in1k."
    )


def _from_caffe2(source: str, blobs: dict[str, Tensor]) -> Weights:
    # R-50.pkl has a bias on its first layer, which neither Detectron nor Detectron2 ever applied.
    blobs = {key: blob for key, blob in blobs.items() if not re.search("_momentum$|^conv1_b$", key)}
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
