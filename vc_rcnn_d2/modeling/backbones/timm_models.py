"""Loading a timm model by name, and finding out how it lays its tokens or maps out."""

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ...common.errors import MISSHAPEN, InputError, reading
from ...common.files import read_json
from ...common.hub import HUB_CONFIG, HUB_WEIGHTS, model_folder

# How timm's families are told to take any size. Convolutional ones need no telling.
_ANY_SIZE: list[dict[str, Any]] = [{"dynamic_img_size": True}, {"strict_img_size": False}, {}]


@dataclass(frozen=True)
class Pretrained:
    model: Any  # Shared: copy it before changing it.
    sha256: str
    stride: int
    channels: int


def pretrained(name: str) -> Pretrained:
    if not name:
        raise InputError(
            "Set MODEL.TIMM.NAME, to timm/vit_small_patch14_dinov2.lvd142m for example."
        )
    folder = model_folder(name if "/" in name or Path(name).is_dir() else f"timm/{name}")
    changed = tuple((folder / one).stat().st_ctime_ns for one in (HUB_CONFIG, HUB_WEIGHTS))
    return _load(folder.resolve(), changed)


def as_maps(model: Any, images: Tensor, stride: int) -> Tensor:
    """The last layer after its final norm, without class and register tokens: (B, C, h, w)."""
    output = model.forward_features(images)
    if output.dim() == 3:
        grid = images.shape[2] // stride, images.shape[3] // stride
        return (
            output[:, getattr(model, "num_prefix_tokens", 0) :]
            .unflatten(1, grid)
            .permute(0, 3, 1, 2)
        )
    return output.permute(0, 3, 1, 2) if getattr(model, "output_fmt", "") == "NHWC" else output


@lru_cache(1)
@torch.inference_mode(False)
def _load(folder: Path, _changed: object) -> Pretrained:
    import timm  # Slow to import

    remedy = "Give a model that timm has published, or a folder that it saved."
    with reading(folder, remedy, *MISSHAPEN, RuntimeError), torch.random.fork_rng(devices=[]):
        about = read_json(folder / HUB_CONFIG)
        for options in _ANY_SIZE:
            # No `img_size`: it would shrink the position table as that is loaded.
            with suppress(TypeError, AssertionError):
                model: Any = timm.create_model(
                    f"local-dir:{folder}", True, num_classes=0, **options
                ).eval()
                stride = model.feature_info[-1]["reduction"]
                if channels := _channels_if_any_size_fits(model, stride):
                    return Pretrained(model, _sha256(folder, about), stride, channels)
    raise InputError(
        f"{about['architecture']} takes pictures of one size only, or gives no grid of features, "
        "so boxes cannot be pooled from it. Use another trunk."
    )


@torch.no_grad()
def _channels_if_any_size_fits(model: Any, stride: int) -> int | None:
    with suppress(RuntimeError):
        maps = as_maps(model, torch.zeros(1, 3, 2 * stride, 3 * stride), stride)
        return maps.shape[1] if maps.shape[2:] == (2, 3) else None
    return None


def _sha256(folder: Path, about: dict[str, Any]) -> str:
    """Of the weights and what they are built into, but not of the licence or the labels."""
    network = json.dumps([about["architecture"], about.get("model_args")], sort_keys=True)
    with open(folder / HUB_WEIGHTS, "rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.sha256(network.encode())).hexdigest()
