"""The context loss as an auxiliary loss of a stock Faster R-CNN.

python examples/auxiliary_loss.py FASTER_RCNN.yaml JSON IMAGES MODEL.VC.DICTIONARY Z.npz ...
"""

import sys

import torch
from detectron2.config import get_cfg
from detectron2.data.datasets import register_coco_instances
from detectron2.engine import DefaultTrainer
from detectron2.modeling import ROI_HEADS_REGISTRY, StandardROIHeads

from vc_rcnn_d2 import add_vc_rcnn_config
from vc_rcnn_d2.dictionary import Dictionary
from vc_rcnn_d2.modeling import ContextPredictor, Intervention, context_loss


@ROI_HEADS_REGISTRY.register()
class ROIHeadsWithContext(StandardROIHeads):
    def __init__(self, cfg, input_shape):
        super().__init__(cfg, input_shape)
        dictionary = Dictionary.load(cfg.MODEL.VC.DICTIONARY)
        classes, width = dictionary.entries.shape
        intervention = Intervention(width, classes, cfg.MODEL.VC.ATTENTION_DIM)
        intervention.dictionary.copy_(torch.from_numpy(dictionary.entries))
        intervention.prior.copy_(torch.from_numpy(dictionary.prior))
        self.context_predictor = ContextPredictor(width, classes, intervention)

    def forward(self, images, features, proposals, targets=None):
        results, losses = super().forward(images, features, proposals, targets)
        if self.training:
            levels = [features[name] for name in self.box_in_features]
            x = self.box_head(self.box_pooler(levels, [image.gt_boxes for image in targets]))
            classes = torch.cat([image.gt_classes for image in targets])
            counts = [len(image) for image in targets]
            losses["loss_context"] = 0.2 * context_loss(self.context_predictor(x), classes, counts)
        return results, losses


if __name__ == "__main__":
    config_file, annotations, images, *options = sys.argv[1:]
    register_coco_instances("mine", {}, annotations, images)
    cfg = get_cfg()
    add_vc_rcnn_config(cfg)
    cfg.merge_from_file(config_file, allow_unsafe=False)
    cfg.MODEL.ROI_HEADS.NAME = "ROIHeadsWithContext"
    cfg.DATASETS.TRAIN, cfg.DATASETS.TEST = ("mine",), ()
    cfg.merge_from_list(options)
    trainer = DefaultTrainer(cfg)
    trainer.resume_or_load(resume=False)
    trainer.train()
