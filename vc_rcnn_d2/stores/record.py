"""The record type in which every reader and writer meets."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ..common.errors import InputError
from .provenance import Provenance

MAX_BOXES = 10_000
BOX_FORMATS = {
    "xyxy": "two corners",
    "xywh": "a corner, width and height",
    "cxcywh": "the centre, width and height",
    "yxyx": "two corners, with y first",
}


@dataclass
class Record:
    """What is known of one image. Row i of `features` belongs to row i of `boxes`."""

    key: str
    boxes: np.ndarray | None = None  # float32 (N, 4): x1, y1, x2, y2 in pixels
    features: np.ndarray | None = None  # float32 (N, D)
    size: tuple[int, int] | None = None  # Width and height of the image that the boxes are for
    image_name: str | None = None
    extras: dict[str, np.ndarray] = field(default_factory=dict)  # Such as a detector's cls_prob
    labels: list[str] | None = None  # The name of each box's class
    crowd: np.ndarray | None = None  # bool (N,): true for a box around many objects
    made_from: Provenance = Provenance()  # What one of our jobs recorded beside these rows
    written_checksum: int | None = None  # Of `features`, when that job wrote them

    @property
    def provenance(self) -> Provenance:
        """All that is known of where the rows come from."""
        return Provenance(frame=self.size, boxes=self.boxes).filled_from(self.made_from)

    def classes(self, numbering: Mapping[str, int]) -> np.ndarray:
        """int64 (N,): each box's number under `numbering`, and -1 for a crowd."""
        if self.labels is None:
            raise InputError("Its boxes have no labels. Give labelled boxes.")
        crowd = np.zeros(len(self.labels), bool) if self.crowd is None else self.crowd
        try:
            pairs = zip(self.labels, crowd.tolist(), strict=True)
            return np.array([-1 if many else numbering[name] for name, many in pairs], np.int64)
        except KeyError as unknown:
            raise InputError(
                f"{unknown.args[0]} is not among the known classes. List it in the categories."
            ) from None

    def complete(self) -> tuple[np.ndarray, np.ndarray, int, int]:
        """Boxes, features, width and height, for a format that has declared that it needs them."""
        assert self.boxes is not None and self.features is not None and self.size is not None
        return self.boxes, self.features, *self.size


class Failure(NamedTuple):
    key: str
    cause: str


def as_boxes(values: object, box_format: str = "xyxy") -> np.ndarray:
    """float32 (N, 4) corners."""
    boxes = np.asarray(values, dtype=np.float32 if box_format == "xyxy" else np.float64)
    if boxes.shape[:1] == (0,):
        return np.zeros((0, 4), np.float32)
    if boxes.ndim != 2 or boxes.shape[1] != 4:
        raise ValueError(f"boxes have shape {boxes.shape}, not (N, 4)")
    if len(boxes) > MAX_BOXES:
        raise ValueError(f"{len(boxes)} boxes, and the limit is {MAX_BOXES} for one image")
    return to_corners(boxes, box_format).astype(np.float32, copy=False)


def to_corners(boxes: np.ndarray, box_format: str) -> np.ndarray:
    first, second = boxes[:, :2], boxes[:, 2:]
    if box_format == "xywh":
        return np.hstack([first, first + second])
    if box_format == "cxcywh":
        return np.hstack([first - second / 2, first + second / 2])
    return boxes[:, [1, 0, 3, 2]] if box_format == "yxyx" else boxes
