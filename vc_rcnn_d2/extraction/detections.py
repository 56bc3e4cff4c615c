"""What a detector found, and which of it to keep."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from detectron2.layers import batched_nms, nms
from torch import Tensor

from ..common.errors import InputError

_SAME_REGION_IOU = 0.7


class Detections(NamedTuple):
    boxes: Tensor  # (n, 4): x1, y1, x2, y2 in the image's pixels
    scores: Tensor  # (n,)
    labels: Tensor  # (n,), as keys of the detector's `class_names`

    def inside(self, size: tuple[int, int]) -> "Detections":
        """Clipped, without the boxes of which nothing is left."""
        boxes = self.boxes.clamp(torch.zeros(4), torch.tensor(size * 2))
        real = (boxes[:, 2:] > boxes[:, :2]).all(1)
        return Detections(boxes[real], self.scores[real], self.labels[real])

    def confident(self, threshold: float) -> "Detections":
        """Best first, with each object once. There may be none."""
        order = batched_nms(self.boxes, self.scores, self.labels, _SAME_REGION_IOU)
        return Detections(*(part[order[self.scores[order] >= threshold]] for part in self))


@dataclass(frozen=True)
class Selection:
    """As in bottom-up attention: the boxes that reach `threshold`, but `fewest` to `most`."""

    fewest: int = 10
    most: int = 100
    threshold: float = 0.2

    def __call__(self, found: Detections) -> np.ndarray:
        boxes, scores, _ = found
        if len(boxes) < self.fewest:
            raise InputError(f"The detector found only {len(boxes)} boxes. Lower --num-boxes.")
        # A detector names one region under several classes; such repeats come last.
        distinct = nms(boxes, scores, _SAME_REGION_IOU)
        by_score = scores.argsort(descending=True, stable=True)
        order = torch.cat([distinct, by_score[~torch.isin(by_score, distinct)]])
        confident = int((scores[distinct] >= self.threshold).sum())
        return boxes[order[: min(max(confident, self.fewest), self.most)]].numpy()
