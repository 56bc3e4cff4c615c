"""The record type in which every reader and writer meets."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import compress
from typing import NamedTuple

import numpy as np

from ..common.errors import InputError
from .provenance import Provenance

MAX_BOXES = 10_000
SPELLING = "key"  # Among a record's `extras`: its id as its source wrote it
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
    # Where a source has no pixels: (N, 4), the corners as shares of the image's width and height
    shares: np.ndarray | None = None
    faults: dict[int, str] = field(default_factory=dict)  # Why a row has no box; see `Store.read`
    made_from: Provenance = Provenance()  # What one of our jobs recorded beside these rows
    written_checksum: int | None = None  # Of `features`, when that job wrote them

    @classmethod
    def of_array(cls, key: str, array: np.ndarray) -> "Record":
        """Boxes or features, by their width. Boxes with scores and classes are refused as boxes."""
        is_features = array.ndim == 2 and array.shape[1] > 6
        return cls(key, features=array) if is_features else cls(key, boxes=array)

    @property
    def spelled_key(self) -> str:
        """For formats whose readers look a key up as text, zeros and all."""
        return str(self.extras.get(SPELLING, self.key))

    @property
    def provenance(self) -> Provenance:
        """All that is known of where the rows come from."""
        return Provenance(frame=self.size, boxes=self.boxes).filled_from(self.made_from)

    def measure(self, size: tuple[int, int]) -> None:
        """Turn `shares` into the `boxes` of an image of this width and height."""
        self.boxes, self.size = as_boxes(np.asarray(self.shares) * (size * 2)), size

    def single_labels(self) -> list[str]:
        """The labels of the boxes that are not crowds."""
        labels = self.labels or []
        return labels if self.crowd is None else list(compress(labels, ~self.crowd))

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
    """An image that a job could not do, with the cause in words for the user."""

    key: str
    cause: str


def as_boxes(values: object, box_format: str = "xyxy", dtype: type = np.float32) -> np.ndarray:
    """(N, 4) corners."""
    boxes: np.ndarray = np.asarray(values, dtype=dtype if box_format == "xyxy" else np.float64)
    if boxes.shape[:1] == (0,):
        return np.zeros((0, 4), dtype)
    if boxes.ndim == 2 and boxes.shape[1] in (5, 6):
        raise ValueError(
            f"boxes have shape {boxes.shape}, and a fifth column may be a score, a class or an "
            "angle: save only the four coordinates"
        )
    if boxes.ndim != 2 or boxes.shape[1] != 4:
        raise ValueError(f"boxes have shape {boxes.shape}, not (N, 4)")
    if len(boxes) > MAX_BOXES:
        raise ValueError(f"{len(boxes)} boxes, and the limit is {MAX_BOXES} for one image")
    return to_corners(boxes, box_format).astype(dtype, copy=False)


def straightened(corners: np.ndarray) -> np.ndarray:
    """A box that was drawn backwards is the same rectangle."""
    start, end = corners[:, :2], corners[:, 2:]
    return np.hstack([np.minimum(start, end), np.maximum(start, end)])


def to_corners(boxes: np.ndarray, box_format: str) -> np.ndarray:
    """(N, 4) in one of `BOX_FORMATS` to x1, y1, x2, y2, in the same units."""
    first, second = boxes[:, :2], boxes[:, 2:]
    if box_format == "xywh":
        return np.hstack([first, first + second])
    if box_format == "cxcywh":
        return np.hstack([first - second / 2, first + second / 2])
    return boxes[:, [1, 0, 3, 2]] if box_format == "yxyx" else boxes
