"""Our heads on a RegNet, under the stock DefaultTrainer and data loader.

python examples/other_backbone.py JSON IMAGES MODEL.VC.DICTIONARY dictionary.npz [KEY VALUE ...]
"""

import sys
from pathlib import Path

from detectron2.config import get_cfg
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.data.datasets import register_coco_instances
from detectron2.engine import DefaultTrainer
from detectron2.modeling import BACKBONE_REGISTRY, FPN
from detectron2.modeling.backbone.regnet import RegNet, ResBottleneckBlock, SimpleStem

from vc_rcnn_d2 import add_vc_rcnn_config  # Importing registers VCROIHeads.


@BACKBONE_REGISTRY.register()
def build_regnet_fpn(cfg, input_shape):
    stages = ["s1", "s2", "s3", "s4"]
    shape = {"depth": 13, "w_a": 36.44, "w_0": 24, "w_m": 2.49, "group_width": 8}  # RegNetX-200MF
    parts = {"stem_class": SimpleStem, "stem_width": 32, "block_class": ResBottleneckBlock}
    return FPN(RegNet(**parts, **shape, norm="BN", out_features=stages), stages, 64)


if __name__ == "__main__":
    annotations, images, *options = sys.argv[1:]
    register_coco_instances("mine", {}, annotations, images)
    DatasetCatalog.get("mine")  # Reads the class names.

    cfg = get_cfg()
    add_vc_rcnn_config(cfg)
    cfg.merge_from_file(str(Path(__file__).with_suffix(".yaml")))
    cfg.MODEL.ROI_HEADS.NUM_CLASSES = len(MetadataCatalog.get("mine").thing_classes)
    cfg.merge_from_list(options)
    DefaultTrainer(cfg).train()
