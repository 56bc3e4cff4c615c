"""Every config key that this package adds."""

from collections.abc import Mapping
from typing import Any

from detectron2.config import CfgNode, get_cfg


def add_vc_rcnn_config(cfg: CfgNode) -> None:
    """Add VC R-CNN's keys to a Detectron2 config."""
    cfg.MODEL.VC = CfgNode()
    # "intervention" is the paper's VC, "correlation" its +Cor and "none" its +Det.
    cfg.MODEL.VC.CONTEXT = "intervention"
    # The width of the attention's queries and keys, σ.
    cfg.MODEL.VC.ATTENTION_DIM = 512
    # Z and P(z), as `vc-rcnn dictionary` writes them. Empty: compute them after the warm-up.
    cfg.MODEL.VC.DICTIONARY = ""
    # The authors' stat_prob.npy, where DICTIONARY is their dic_coco.npy.
    cfg.MODEL.VC.PRIOR = ""
    # The share of MAX_ITER that trains the self predictor alone, when there is no dictionary yet.
    cfg.MODEL.VC.WARMUP_FRACTION = 0.1
    # Whose resizing, clipping and level rule to follow: "detectron2" or "authors".
    cfg.MODEL.VC.CONVENTIONS = "detectron2"
    # Leave out of the context loss the pairs that NCC finds most likely to meet in a collider.
    cfg.MODEL.VC.NCC = CfgNode()
    cfg.MODEL.VC.NCC.ENABLED = False
    # The supplement's "threshold", read as the share of all ordered pairs that is left out.
    cfg.MODEL.VC.NCC.DROPPED_SHARE = 0.001

    # "sgd" or "adamw".
    cfg.SOLVER.OPTIMIZER = "sgd"
    # The trunk's learning rate, as a multiple of BASE_LR.
    cfg.SOLVER.TRUNK_LR_FACTOR = 1.0
    # Likewise that of W3 and W4, under AdamW. Their inputs are all positive, so its equal steps add
    # up: at the full rate, every query soon picks the same entry and g(y) is a constant.
    cfg.SOLVER.ADAMW_ATTENTION_LR_FACTOR = 0.03
    # "fp32", "bf16", or "auto" for bf16 wherever the device has it natively.
    cfg.SOLVER.PRECISION = "auto"
    # How many periodic checkpoints stay on disk.
    cfg.SOLVER.CHECKPOINTS_KEPT = 3
    # Steps between the sample predictions drawn for TensorBoard; 0 draws none.
    cfg.TEST.SAMPLE_PERIOD = 1000


def default_config() -> CfgNode:
    cfg = get_cfg()
    add_vc_rcnn_config(cfg)
    return cfg


def override(cfg: CfgNode, settings: Mapping[str, Any]) -> None:
    """Set keys given by their dotted names."""
    cfg.merge_from_list([item for pair in settings.items() for item in pair])
