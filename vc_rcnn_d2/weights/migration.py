"""How format version 1 identified a model, so that its stores still resume."""

from collections.abc import Mapping

from detectron2.config import CfgNode
from torch import Tensor

from .fingerprints import fingerprint

_PARTS = ("backbone.bottom_up.", "backbone.fpn_", "roi_heads.box_head.")


def version_1_fingerprint(cfg: CfgNode, state: Mapping[str, Tensor]) -> str | None:
    """None for a model of which that version left some weights unloaded."""
    if not all(key.startswith(_PARTS) for key in state):
        return None
    settings = (
        [cfg.INPUT.FORMAT, cfg.INPUT.MIN_SIZE_TEST, cfg.INPUT.MAX_SIZE_TEST],
        [cfg.MODEL.PIXEL_MEAN, cfg.MODEL.PIXEL_STD, cfg.MODEL.VC.CONVENTIONS],
        [cfg.MODEL.ROI_BOX_HEAD.POOLER_TYPE, cfg.MODEL.ROI_BOX_HEAD.POOLER_SAMPLING_RATIO],
        [cfg.MODEL.RESNETS.STRIDE_IN_1X1, cfg.MODEL.FPN.FUSE_TYPE],
    )
    return fingerprint(settings, state)
