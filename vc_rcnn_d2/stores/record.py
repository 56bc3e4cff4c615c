"""The record type in which every reader and writer meets, and what a reader provides."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from ..errors import InputError, reading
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
    made_from: Provenance = Provenance()  # What one of our jobs recorded beside these rows
    written_checksum: int | None = None  # Of `features`, when that job wrote them

    @property
    def provenance(self) -> Provenance:
        """All that is known of where the rows come from."""
        return Provenance(frame=self.size, boxes=self.boxes).filled_from(self.made_from)

    def complete(self) -> tuple[np.ndarray, np.ndarray, int, int]:
        """Boxes, features, width and height, for a format that has declared that it needs them."""
        assert self.boxes is not None and self.features is not None and self.size is not None
        return self.boxes, self.features, *self.size


class Failure(NamedTuple):
    key: str
    cause: str


class Store(ABC):
    """Records by key. Only the index is in memory."""

    box_format: str | None = None  # The user's word on how boxes are written, over the format's
    keyed_by: str | None = None  # The user's word on what the keys are: "id" or "name"
    model: str | None = None  # As in `Provenance`
    damage: tuple[type[Exception], ...] = ()  # What its parser raises besides `reading`'s errors
    lacking: Sequence[str] = ()  # Images that the job which wrote this store has yet to finish

    def __init__(self, path: Path) -> None:
        self.path = path
        self.names: dict[str, str | None] = {}  # Each key in order, with its image's name if known

    def __str__(self) -> str:
        return str(self.path)

    @abstractmethod
    def load(self, key: str, with_features: bool) -> Record:
        """The record as stored; the features may be left out unless asked for.

        Its boxes are corners, unless `box_format` is set: then they are the numbers as written.
        """

    def parts(self) -> Sequence["Store"]:
        """The sources that this one was put together from."""
        return [self]

    def read_as(self, box_format: str | None) -> Self:
        other = copy.copy(self)
        other.box_format = box_format
        return other

    def files(self) -> Iterable[Path | str]:
        """The files whose change would change a record."""
        return [self.path]

    def read(self, key: str, with_features: bool = True) -> Record:
        """The checked record, or an `InputError` that concerns this record alone."""
        with reading(f"{self.path}, image {key},", "Repair or remove that record.", *self.damage):
            record = self.load(key, with_features)
            record.image_name = record.image_name or self.names[key]
            if record.size is not None:
                record.size = int(record.size[0]), int(record.size[1])
                if min(record.size) < 1:
                    raise ValueError(f"the image size is {record.size}")
            if record.boxes is not None:
                record.boxes = as_boxes(record.boxes, self.box_format or "xyxy")
            if not with_features:
                record.features = None
            if record.features is not None:
                record.features = np.ascontiguousarray(record.features, dtype=np.float32)
                if record.features.ndim != 2:
                    raise ValueError(f"features have shape {record.features.shape}, not (N, D)")
                if record.boxes is not None and len(record.boxes) != len(record.features):
                    rows = len(record.features)
                    raise ValueError(f"{len(record.boxes)} boxes, but {rows} rows of features")
        return record

    def readable(self, keys: Iterable[str], with_features: bool = True) -> Iterator[Record]:
        """For looking ahead only: whoever does the work reports the records that this skips."""
        for key in keys:
            with suppress(InputError):
                yield self.read(key, with_features)

    def first(self, with_features: bool = True) -> Record | None:
        """The first readable record, which shows what kind of store this is."""
        return next(self.readable(self.names, with_features), None)

    def _add(self, key: str, name: str | None = None) -> None:
        if key in self.names:
            raise InputError(f"{self.path} has image {key} twice. Remove one, or split the source.")
        self.names[key] = name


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
