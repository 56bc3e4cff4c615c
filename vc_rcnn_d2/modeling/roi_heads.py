"""VC R-CNN's heads: given boxes in, region features and the two predictions out.

Shapes: R regions in the batch, C channels, K bins along a side, N classes, d the feature width.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import ROI_HEADS_REGISTRY, build_box_head
from detectron2.structures import Boxes, ImageList, Instances
from torch import Tensor, nn

from ..common.errors import InputError
from .additions import PriorCorrection, Rebuilding
from .losses import self_loss
from .objectives import objective_named
from .pooler import FeatureMaps, RegionPooler
from .predictors import linear
from .regions import Labels, predicted_instances


@ROI_HEADS_REGISTRY.register()
class VCROIHeads(nn.Module):
    """Trains on the ground-truth boxes; at test time, gives one row for each proposal, in order."""

    @configurable
    def __init__(
        self,
        *,
        in_features: Sequence[str],
        box_pooler: nn.Module,
        box_head: Any,  # Detectron2's have no common base class.
        num_classes: int,
        context: str = "intervention",
        context_weight: float = 1.0,
        prior_correction: float = 0.0,
        rebuilding: Rebuilding | None = None,
        **options: Any,
    ) -> None:
        """`context` names the objective, and `options` are its own, such as `dictionary`."""
        super().__init__()
        self.in_features = list(in_features)
        self.box_pooler, self.box_head = box_pooler, box_head
        self.feature_dim: int = box_head.output_shape.channels
        self.self_predictor = linear(self.feature_dim, num_classes, deviation=0.01)
        self.context_predictor = objective_named(context)(self.feature_dim, num_classes, **options)
        self.context_weight, self.rebuilding = context_weight, rebuilding
        self.prior_correction = PriorCorrection(num_classes, prior_correction)
        self.warming_up = False  # While set, only the self predictor learns.
        self.batch_accuracy = torch.zeros(())  # Left as a tensor: reading it waits for the GPU.

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: Mapping[str, ShapeSpec]) -> dict[str, Any]:
        names, size = cfg.MODEL.ROI_HEADS.IN_FEATURES, cfg.MODEL.ROI_BOX_HEAD.POOLER_RESOLUTION
        bins = ShapeSpec(channels=input_shape[names[0]].channels, height=size, width=size)
        box_head, vc = build_box_head(cfg, bins), cfg.MODEL.VC
        rebuilding = box_head.output_shape.channels, bins.channels, vc.REBUILDING_WEIGHT
        return {
            "in_features": names,
            "box_pooler": RegionPooler.for_levels(cfg, [input_shape[name] for name in names]),
            "box_head": box_head,
            "num_classes": cfg.MODEL.ROI_HEADS.NUM_CLASSES,
            "context": vc.CONTEXT,
            "context_weight": vc.CONTEXT_WEIGHT,
            "prior_correction": vc.PRIOR_CORRECTION,
            "rebuilding": Rebuilding(*rebuilding) if vc.REBUILDING_WEIGHT else None,
            **objective_named(vc.CONTEXT).options(cfg),
        }

    def forward(
        self,
        images: ImageList,
        features: FeatureMaps,
        proposals: list[Instances],
        targets: list[Instances] | None = None,
    ) -> tuple[list[Instances], dict[str, Tensor]]:
        """Detectron2's contract: losses in training, and otherwise each image's `Instances`."""
        if not self.training:
            pooled = self.pool(features, [image.proposal_boxes for image in proposals])
            return predicted_instances(self.predict(pooled), proposals), {}
        assert targets is not None, "Training needs ground truth in each input's `instances`."
        pooled = self.pool(features, [image.gt_boxes for image in targets])
        return proposals, self.losses(pooled, Labels.of(targets))

    def pool(self, features: FeatureMaps, boxes: list[Boxes]) -> Tensor:
        """RoIAlign: (R, C, K, K) for each image's boxes, in the pixels of the network's input."""
        return self.box_pooler([features[name] for name in self.in_features], boxes)

    def region_features(self, pooled: Tensor) -> Tensor:
        """The VC feature x of every region: (R, d), in the predictors' precision."""
        return self.box_head(pooled).to(self.self_predictor.weight.dtype)

    def losses(self, pooled: Tensor, labels: Labels) -> dict[str, Tensor]:
        """Eq. 6: L_self(x) + L_context(x), averaged over the regions."""
        if not self.warming_up and (lack := self.context_predictor.lack()):
            raise InputError(lack)
        x = self.region_features(pooled)
        with torch.autocast(x.device.type, enabled=False):
            logits = self.self_predictor(x)
            losses = {"loss_self": self_loss(self.prior_correction(logits), labels.classes)}
            if (context := self.context_predictor.loss(x, labels)) is not None:
                # Zeroed, not skipped: DistributedDataParallel expects a gradient for every weight.
                losses["loss_context"] = context * (0 if self.warming_up else self.context_weight)
            if self.rebuilding is not None:
                losses["loss_rebuilding"] = self.rebuilding(x, pooled)
        self.batch_accuracy = (logits.argmax(1) == labels.classes).sum() / max(len(x), 1)
        return losses

    def predict(self, pooled: Tensor) -> dict[str, Tensor]:
        """`features` (R, d), `self_logits` (R, N), and whatever rows the objective adds."""
        x = self.region_features(pooled)
        with torch.autocast(x.device.type, enabled=False):
            context = self.context_predictor.outputs(x)
            return {"features": x, "self_logits": self.self_predictor(x), **context}
