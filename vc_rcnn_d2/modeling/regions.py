"""What the heads learn from, whether it was pooled from pixels just now or comes from a cache.

Shapes: B images, R regions in all, C channels, K bins along a side.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from detectron2.structures import Instances
from torch import Tensor

from ..common.devices import sent


class Labels(NamedTuple):
    """The regions of one image are consecutive rows."""

    classes: Tensor  # int64 (R,)
    counts: Sequence[int]  # The regions of each of the B images
    # For each image None, or bool (n, n) that is false where region j is no partner of region i
    pair_masks: Sequence[Tensor | None] = ()

    @classmethod
    def of(cls, targets: Sequence[Instances]) -> "Labels":
        """From each image's `gt_classes`, and its `pair_mask` if it has one."""
        classes = torch.cat([image.gt_classes for image in targets])
        masks = [getattr(image, "pair_mask", None) for image in targets]
        return cls(classes, [len(image) for image in targets], masks)

    def to(self, device: torch.device) -> "Labels":
        masks = [mask if mask is None else sent(mask, device) for mask in self.pair_masks]
        return Labels(sent(self.classes, device), self.counts, masks)


def predicted_instances(rows: Mapping[str, Tensor], proposals: list[Instances]) -> list[Instances]:
    """The heads' rows (R, ...) by image, with the fields that Detectron2's evaluators read."""
    scores, classes = rows["self_logits"].softmax(1).max(1)
    counts = [len(image) for image in proposals]
    fields = {**rows, "scores": scores, "pred_classes": classes}
    by_image = {name: values.split(counts) for name, values in fields.items()}
    results = []
    for place, image in enumerate(proposals):
        # Post-processing rescales pred_boxes in place, so they must not be the caller's.
        boxes = image.proposal_boxes.clone()
        own = {name: parts[place] for name, parts in by_image.items()}
        results.append(Instances(image.image_size, pred_boxes=boxes, **own))
    return results
