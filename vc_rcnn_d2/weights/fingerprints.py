"""A hash of all that decides a feature, whichever file the model came in."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from detectron2.config import CfgNode
from torch import Tensor

from ..config import default_config
from ..config.recipes import dotted

# Every other key under MODEL and INPUT counts, so a new one is safe without being listed.
_IDLE = (
    *("MODEL.DEVICE", "MODEL.WEIGHTS", "MODEL.BACKBONE.FREEZE_AT", "MODEL.LOAD_PROPOSALS"),
    *("MODEL.PROPOSAL_GENERATOR", "MODEL.ANCHOR_GENERATOR", "MODEL.RPN", "MODEL.RETINANET"),
    *("MODEL.MASK_ON", "MODEL.ROI_MASK_HEAD", "MODEL.KEYPOINT_ON", "MODEL.ROI_KEYPOINT_HEAD"),
    *("MODEL.SEM_SEG_HEAD", "MODEL.PANOPTIC_FPN", "MODEL.ROI_HEADS", "MODEL.VC"),
    *("INPUT.MIN_SIZE_TRAIN", "INPUT.MAX_SIZE_TRAIN", "INPUT.MIN_SIZE_TRAIN_SAMPLING"),
    *("MODEL.TIMM.NAME", "INPUT.VIEWS", "INPUT.BOX_JITTER"),  # The trunk's hash counts.
    *("INPUT.RANDOM_FLIP", "INPUT.CROP", "INPUT.MASK_FORMAT"),
)
_DECISIVE_AMONG_THOSE = ("MODEL.ROI_HEADS.IN_FEATURES", "MODEL.VC.CONVENTIONS")


def fingerprint(settings: object, state: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256(
        (settings if isinstance(settings, str) else json.dumps(settings)).encode()
    )
    for _, tensor in sorted(state.items()):
        digest.update(tensor.cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def feature_settings(cfg: CfgNode) -> list[tuple[str, Any]]:
    """The keys that decide a feature and are not at their default, which a later key will be."""
    defaults = dict(_leaves(default_config()))
    return sorted(
        (key, value)
        for key, value in _leaves({"MODEL": cfg.MODEL, "INPUT": cfg.INPUT})
        if (key not in defaults or value != defaults[key]) and _decides(key)
    )


def _decides(key: str) -> bool:
    return key in _DECISIVE_AMONG_THOSE or not any(f"{key}.".startswith(f"{one}.") for one in _IDLE)


def _leaves(tree: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """A tuple equals its list, and 1 equals 1.0."""
    return ((key, json.loads(json.dumps(value), parse_int=float)) for key, value in dotted(tree))
