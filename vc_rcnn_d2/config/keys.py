"""Every config key that this package adds."""

from collections.abc import Mapping
from typing import Any

from detectron2.config import CfgNode, get_cfg


def add_vc_rcnn_config(cfg: CfgNode) -> None:
    """Add VC R-CNN's keys to a Detectron2 config."""
    cfg.MODEL.VC = CfgNode()
    # "intervention" is the paper's VC, "correlation" its +Cor and "none" its +Det. "presence"
    # predicts the image's other classes, and "backdoor" the class's row of P(Y|do(X)).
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

    # The weight of L_context beside L_self.
    cfg.MODEL.VC.CONTEXT_WEIGHT = 1.0
    # This much of each class's log prior is added to the self logits in training, and so is missing
    # afterwards, which helps the rare classes.
    cfg.MODEL.VC.PRIOR_CORRECTION = 0.0
    # The weight of a loss that rebuilds the trunk's feature from ours, so that less is forgotten.
    cfg.MODEL.VC.REBUILDING_WEIGHT = 0.0

    # For the backbone build_timm_backbone.
    cfg.MODEL.TIMM = CfgNode()
    # A model's name on Hugging Face, or a folder with its config.json and model.safetensors.
    cfg.MODEL.TIMM.NAME = ""
    # The hash of those files. It is filled in at first use, and other files are then refused.
    cfg.MODEL.TIMM.SHA256 = ""
    # The first block that learns, counted from 0. With -1 none does, and regions are pooled once.
    cfg.MODEL.TIMM.TUNE_FROM = -1

    # For the box head RegionHead, whose second layer is MODEL.ROI_BOX_HEAD.FC_DIM wide.
    cfg.MODEL.REGION_HEAD = CfgNode()
    cfg.MODEL.REGION_HEAD.HIDDEN_DIM = 256

    # Each side is resized to a multiple of this, for trunks that must see no padding.
    cfg.INPUT.SIZE_MULTIPLE = 1
    # One of Pillow's filters, by name.
    cfg.INPUT.INTERPOLATION = "bilinear"
    # With a frozen trunk: how many views of each image are pooled. The first is as at test time.
    # The others take the sizes of MIN_SIZE_TRAIN in turn, and every other one is flipped.
    cfg.INPUT.VIEWS = 2
    # In those other views, each edge of a box moves by up to this share of the box's size.
    cfg.INPUT.BOX_JITTER = 0.1
    # Where pooled regions are kept. Empty: in the user's cache, under vc_rcnn_d2/regions.
    cfg.DATALOADER.REGION_CACHE = ""

    # Passes over the training images, which decide MAX_ITER. Setting MAX_ITER later turns this off.
    cfg.SOLVER.EPOCHS = 0
    # A small data set gets this many steps at least. Setting EPOCHS later turns this off.
    cfg.SOLVER.FEWEST_STEPS = 0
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
    """Detectron2's defaults and ours."""
    cfg = get_cfg()
    add_vc_rcnn_config(cfg)
    return cfg


def override(cfg: CfgNode, settings: Mapping[str, Any]) -> None:
    """Set keys given by their dotted names."""
    cfg.merge_from_list([item for pair in settings.items() for item in pair])
