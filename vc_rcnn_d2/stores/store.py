"""What every source of boxes or features provides."""

import copy
import warnings
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from ..common.errors import InputError, reading
from .keys import key_of_id
from .record import Record, as_boxes, straightened


class Store(Mapping[str, Record]):
    """A read-only mapping from image ids to records. 9 and "9" are one id.

    Only the index is in memory. A store can be pickled, and read from forked workers. A new kind
    fills `names` when it is made, and gives `load`.
    """

    __eq__, __hash__ = object.__eq__, object.__hash__

    kind = "boxes or features"  # What `inspect` says that it is
    is_drawn = False  # People draw boxes from any corner; a detector's backwards box is a fault.
    is_upright = True  # Whether `Record.shares` are of the picture after its EXIF turn
    splits: Mapping[str, Sequence[str]] = {}  # The keys of its "train", "val" and "test" parts
    pictures: Path | None = None  # The folder of its images, where the format says so
    measure: Callable[[str], tuple[int, int]] | None = None  # A key's picture's width and height
    box_format: str | None = None  # The user's word on how boxes are written, over the format's
    keyed_by: str | None = None  # The user's word on what the keys are: "id" or "name"
    settings: object = None  # Whatever else decides its records, besides its files
    model: str | None = None  # As in `Provenance`
    damage: tuple[type[Exception], ...] = ()  # What its parser raises besides `reading`'s errors
    lacking: Sequence[str] = ()  # Images that the job which wrote this store has yet to finish

    def __init__(self, path: Path) -> None:
        self.path = path
        self.names: dict[str, str | None] = {}  # Each key in order, with its image's name if known

    def __str__(self) -> str:
        return str(self.path)

    def __getitem__(self, image_id: str | int) -> Record:
        if image_id not in self:
            raise KeyError(image_id)
        return self.read(key_of_id(image_id))

    def __contains__(self, image_id: object) -> bool:
        return key_of_id(image_id) in self.names

    def __iter__(self) -> Iterator[str]:
        if self.lacking:
            warnings.warn(
                f"{self} is unfinished: it lacks {len(self.lacking)} images.", stacklevel=2
            )
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Let go of any open file. Reading opens it again."""

    @cached_property
    def class_names(self) -> list[str]:
        """In the source's own order, or else sorted. Empty where the boxes have no labels."""
        records = self.readable(self.names, with_features=False)
        return sorted({name for record in records for name in record.labels or ()})

    def class_counts(self) -> Counter[str]:
        """The boxes of each class, crowds aside."""
        counts: Counter[str] = Counter()
        for key in self.names:
            with suppress(InputError):
                counts.update(self.read_labels(key).single_labels())
        return counts

    def commonest_classes(self, most: int | None) -> list[str]:
        """`class_names`, or the `most` frequent of them, in the same order."""
        return commonest(self.class_names, self.class_counts(), most) if most else self.class_names

    def classes(self, class_names: Sequence[str], others: bool = False) -> dict[str, np.ndarray]:
        """`Record.classes` for every image, numbered as in `class_names`.

        With `others`, the source's other classes are allowed, and are -1 as crowds are.
        """
        numbering, found = dict.fromkeys(self.class_names if others else (), -1), {}
        numbering |= {name: place for place, name in enumerate(class_names)}
        for key in self.names:
            record = self.read_labels(key)
            try:
                found[key] = record.classes(numbering)
            except InputError as error:
                raise InputError(f"{self}, image {key}: {error}") from None
        return found

    def read_labels(self, key: str) -> Record:
        """A record that need hold no more than `labels` and `crowd`."""
        return self.read(key, with_features=False)

    @abstractmethod
    def load(self, key: str, with_features: bool) -> Record:
        """The record as stored; the features may be left out unless asked for.

        Its boxes are corners, unless `box_format` is set: then they are the numbers as written.
        """

    def parts(self) -> Sequence["Store"]:
        """The sources that this one was put together from."""
        return [self]

    def read_as(self, box_format: str | None) -> Self:
        """The same source, with its boxes taken to be in one of `BOX_FORMATS`."""
        other = copy.copy(self)
        other.box_format = box_format
        return other

    def only(self, keys: Iterable[str]) -> Self:
        """The same source with just these images."""
        part = copy.copy(self)
        part.names, part.splits = {key: self.names[key] for key in keys}, {}
        return part

    def name_of_row(self, key: str, row: int) -> str:
        """A box as its file knows it, so that users can find it there."""
        return f"box {row}"

    def files(self) -> Iterable[Path | str]:
        """The files whose change would change a record."""
        return [self.path]

    def read(self, key: str, with_features: bool = True, strict: bool = True) -> Record:
        """The checked record, or an `InputError` that concerns this record alone.

        Unless `strict`, a box that cannot be read is a row of NaN, with its cause in `faults`.
        """
        with reading(f"{self.path}, image {key},", "Repair or remove that record.", *self.damage):
            record = self.load(key, with_features)
            if strict and record.faults:
                raise ValueError(record.faults[min(record.faults)])
            record.image_name = record.image_name or self.names[key]
            if record.size is not None:
                record.size = int(record.size[0]), int(record.size[1])
                if min(record.size) < 1:
                    raise ValueError(f"the image size is {record.size}")
            if record.boxes is not None:
                record.boxes = self._corners(record.boxes)
            elif record.shares is not None:
                record.shares = self._corners(record.shares, np.float64)
                if size := record.size or (self.measure and self.measure(key)):
                    record.measure(size)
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

    def _corners(self, written: np.ndarray, dtype: type = np.float32) -> np.ndarray:
        corners = as_boxes(written, self.box_format or "xyxy", dtype)
        return straightened(corners) if self.is_drawn else corners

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


def commonest(names: Sequence[str], counts: Mapping[str, int], most: int) -> list[str]:
    """The `most` frequent of `names`, in their order. Of equals, the first are kept."""
    kept = set(sorted(names, key=lambda name: -counts.get(name, 0))[:most])
    return [name for name in names if name in kept]
