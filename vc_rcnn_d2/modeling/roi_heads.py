"""VC R-CNN's heads: given boxes in, region features and the two predictions out.

Shapes: R regions in the batch, N classes, d the feature width.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import (
    ROI_HEADS_REGISTRY,
    build_box_head,
)
from detectron2.structures import Boxes, ImageList, Instances
from torch import Tensor, nn

from ..dictionary import Dictionary
from ..errors import InputError
from .losses import context_loss, self_loss
from .pooler import RegionPooler
from .predictors import ContextPredictor, Intervention, linear

CONTEXTS = ("intervention", "correlation", "none")


@ROI_HEADS_REGISTRY.register()
class VCROIHeads(nn.Module):
    """Trains on the ground-truth boxes; at test time, gives one row for each proposal, in order."""

    @configurable
    def __init__(
        self,
        *,
        in_features: Sequence[str],
        box_pooler: nn.Module,
        box_head: Any,
        num_classes: int,
        context: str = "intervention",
        attention_dim: int = 512,
        dictionary: Dictionary | None = None,
    ) -> None:
        super().__init__()
        if context not in CONTEXTS:
            raise InputError(f"MODEL.VC.CONTEXT is {context!r}; use {', '.join(CONTEXTS)}.")
        self.in_features = list(in_features)
        self.box_pooler = box_pooler
        self.box_head = box_head
        self.feature_dim = width = box_head.output_shape.channels
        self.self_predictor = linear(width, num_classes, deviation=0.01)
        self.context_predictor = None
        if context != "none":
            intervenes = context == "intervention"
            intervention = Intervention(width, num_classes, attention_dim) if intervenes else None
            self.context_predictor = ContextPredictor(width, num_classes, intervention)
        if dictionary is not None:
            self.set_dictionary(dictionary)
        self.warming_up = False  # While set, only the self predictor learns.
        self.batch_accuracy = torch.zeros(())  # Left as a tensor: reading it waits for the GPU.
        self._dictionary_checked = False

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: Mapping[str, ShapeSpec]) -> dict[str, Any]:
        vc, head = cfg.MODEL.VC, cfg.MODEL.ROI_BOX_HEAD
        levels = [input_shape[name] for name in cfg.MODEL.ROI_HEADS.IN_FEATURES]
        size = head.POOLER_RESOLUTION
        return {
            "in_features": cfg.MODEL.ROI_HEADS.IN_FEATURES,
            "box_pooler": RegionPooler(
                output_size=size,
                scales=[1 / level.stride for level in levels],
                sampling_ratio=head.POOLER_SAMPLING_RATIO,
                pooler_type=head.POOLER_TYPE,
                inclusive_corners=vc.CONVENTIONS == "authors",
            ),
            "box_head": build_box_head(
                cfg, ShapeSpec(channels=levels[0].channels, height=size, width=size)
            ),
            "num_classes": cfg.MODEL.ROI_HEADS.NUM_CLASSES,
            "context": vc.CONTEXT,
            "attention_dim": vc.ATTENTION_DIM,
            "dictionary": Dictionary.load(vc.DICTIONARY, vc.PRIOR) if vc.DICTIONARY else None,
        }

    def forward(
        self,
        images: ImageList,
        features: Mapping[str, Any],
        proposals: list[Instances],
        targets: list[Instances] | None = None,
    ) -> tuple[list[Instances], dict[str, Tensor]]:
        if not self.training:
            return self._predict(features, proposals), {}
        assert targets is not None, "Training needs ground truth in each input's `instances`."
        x = self.region_features(features, [image.gt_boxes for image in targets])
        with torch.autocast(x.device.type, enabled=False):
            return proposals, self._losses(x, targets)

    def region_features(self, features: Mapping[str, Any], boxes: list[Boxes]) -> Tensor:
        """The VC feature of every box: float32 (R, d)."""
        pooled = self.box_pooler([features[name] for name in self.in_features], boxes)
        return self.box_head(pooled).float()

    def _losses(self, x: Tensor, targets: list[Instances]) -> dict[str, Tensor]:
        classes = torch.cat([image.gt_classes for image in targets])
        logits = self.self_predictor(x)
        self.batch_accuracy = (logits.argmax(1) == classes).sum() / max(len(classes), 1)
        losses = {"loss_self": self_loss(logits, classes)}
        if self.context_predictor is not None:
            self._require_dictionary()
            counts = [len(image) for image in targets]
            masks = [getattr(image, "pair_mask", None) for image in targets]
            loss = context_loss(self.context_predictor(x), classes, counts, masks)
            # Zeroed, not skipped: DistributedDataParallel expects a gradient for every weight.
            losses["loss_context"] = loss * (not self.warming_up)
        return losses

    def _predict(self, features: Mapping[str, Any], proposals: list[Instances]) -> list[Instances]:
        x = self.region_features(features, [image.proposal_boxes for image in proposals])
        with torch.autocast(x.device.type, enabled=False):
            logits = self.self_predictor(x)
            scores, classes = logits.softmax(1).max(1)
            rows = {"features": x, "self_logits": logits, "scores": scores, "pred_classes": classes}
            if self.context_predictor is not None:
                rows["context_from_x"], rows["context_from_y"] = self.context_predictor(x)

        counts = [len(image) for image in proposals]
        by_image = {name: values.split(counts) for name, values in rows.items()}
        results = []
        for place, image in enumerate(proposals):
            # Post-processing rescales pred_boxes in place, so they must not be the caller's.
            boxes = image.proposal_boxes.clone()
            fields = {name: parts[place] for name, parts in by_image.items()}
            results.append(Instances(image.image_size, pred_boxes=boxes, **fields))
        return results

    @property
    def intervention(self) -> Intervention | None:
        return None if self.context_predictor is None else self.context_predictor.intervention

    def set_dictionary(self, dictionary: Dictionary) -> None:
        """Fix Z and P(z). The ablations have no use for them."""
        if self.intervention is None:
            return
        needed = tuple(self.intervention.dictionary.shape)
        if dictionary.entries.shape != needed:
            raise InputError(
                f"MODEL.VC.DICTIONARY has (classes, width) {dictionary.entries.shape}, and the "
                f"model needs {needed}. Run `vc-rcnn dictionary` on the training data."
            )
        self.intervention.dictionary.copy_(torch.as_tensor(dictionary.entries))
        self.intervention.prior.copy_(torch.as_tensor(dictionary.prior))

    def _require_dictionary(self) -> None:
        if self.warming_up or self._dictionary_checked or self.intervention is None:
            return
        if not self.intervention.prior.any():
            raise InputError(
                "The intervention has no dictionary. Set MODEL.VC.DICTIONARY to a file from "
                "`vc-rcnn dictionary`, or train with `vc-rcnn train`, which computes one."
            )
        self._dictionary_checked = True
