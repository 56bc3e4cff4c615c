"""The model_final.pth of the authors' code, Wangt-CN/VC-R-CNN."""

import re

import torch
from detectron2.data.datasets.builtin_meta import COCO_CATEGORIES
from torch import Tensor

from ..common.errors import reading
from ..config import RECIPES, load_config, override
from .checkpoint import Description
from .imagenet import TRUNK, trunk_key
from .weights import Weights

_SETTINGS = {
    "INPUT.FORMAT": "BGR",
    "MODEL.PIXEL_MEAN": [102.9801, 115.9465, 122.7717],
    "MODEL.PIXEL_STD": [1.0, 1.0, 1.0],
    "MODEL.RESNETS.STRIDE_IN_1X1": True,
    "MODEL.ROI_BOX_HEAD.POOLER_TYPE": "ROIAlign",
    "MODEL.ROI_BOX_HEAD.POOLER_SAMPLING_RATIO": 2,
    "MODEL.VC.CONVENTIONS": "authors",
}
_CONTEXT = "roi_heads.context_predictor"
_HEADS = {
    "roi_heads.box.feature_extractor.fc6": "roi_heads.box_head.fc1",
    "roi_heads.box.feature_extractor.fc7": "roi_heads.box_head.fc2",
    "roi_heads.box.predictor.cls_score": "roi_heads.self_predictor",
    "roi_heads.box.causal_predictor.causal_score": f"{_CONTEXT}.centre",
    "roi_heads.box.causal_predictor.Wy": f"{_CONTEXT}.intervention.query",
    "roi_heads.box.causal_predictor.Wz": f"{_CONTEXT}.intervention.key",
}
_DETECTRON2_EPSILON = 1e-5


def recognises(state: dict[str, Tensor]) -> bool:
    return "backbone.body.stem.conv1.weight" in state


def convert(source: str, theirs: dict[str, Tensor]) -> Weights:
    with reading(source, "Give a model_final.pth trained by the VC R-CNN authors' code."):
        state = {_our_key(key): tensor for key, tensor in theirs.items()}
        for key in state:
            if key.endswith("running_var"):  # Their batch norm adds no epsilon, and ours will.
                state[key] = state[key] - _DETECTRON2_EPSILON
        # They apply one layer to x and g(y) side by side.
        w1, w2 = state[f"{_CONTEXT}.centre.weight"].chunk(2, dim=1)
        state |= {f"{_CONTEXT}.centre.weight": w1, f"{_CONTEXT}.confounder.weight": w2}
        attention_dim = len(state[f"{_CONTEXT}.intervention.query.weight"])
    # They keep Z and P(z) in separate files, which features do not depend on.
    state[f"{_CONTEXT}.intervention.dictionary"] = torch.zeros_like(w2)
    state[f"{_CONTEXT}.intervention.prior"] = torch.zeros(len(w2))

    names = [category["name"] for category in COCO_CATEGORIES if category["isthing"]]
    if len(names) != len(w2):
        names = [str(number) for number in range(len(w2))]
    settings = _SETTINGS | {"MODEL.VC.ATTENTION_DIM": attention_dim}
    depth = 101 if f"{TRUNK}res4.22.conv1.weight" in state else 50
    cfg = load_config(RECIPES / "vc_R_101_FPN.yaml")
    override(cfg, settings | {"MODEL.RESNETS.DEPTH": depth, "MODEL.ROI_HEADS.NUM_CLASSES": len(w2)})
    return Weights(source, state, settings, Description.of(cfg, names))


def _our_key(key: str) -> str:
    if key.startswith("backbone.body."):
        return trunk_key(key.removeprefix("backbone.body."))
    layer, _, kind = key.rpartition(".")
    if fpn := re.fullmatch(r"backbone\.fpn\.fpn_(inner|layer)(\d)", layer):
        role = "lateral" if fpn[1] == "inner" else "output"
        return f"backbone.fpn_{role}{int(fpn[2]) + 1}.{kind}"
    return f"{_HEADS.get(layer, layer)}.{kind}"
