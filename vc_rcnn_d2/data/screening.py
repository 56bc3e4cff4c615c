"""The one policy for dirty records: a bad box or picture is left out, and listed with its cause."""

from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from ..common.errors import InputError, listing
from ..common.files import user_cache
from ..common.sequences import batched, with_progress
from ..stores import Record, Store
from ..stores.provenance import content_hash
from .boxes import box_faults
from .images import Size, check_decodes, image_size
from .sources import Pictures

_MISREAD = 0.5  # With a larger share of its images or boxes unusable, a file has been misread.
_QUICK = 2000  # So few pictures need no progress bar.


@dataclass(frozen=True, slots=True)
class LabelledImage:
    key: str
    path: str
    size: Size | None
    boxes: np.ndarray  # float32 (n, 4): x1, y1, x2, y2, without crowds
    classes: np.ndarray  # int64 (n,)
    content: str = ""  # The hash of the file
    # Where the source has other good boxes too: all its boxes in order, and which are `boxes`
    listed: tuple[np.ndarray, np.ndarray] | None = None

    @property
    def frame(self) -> Size:
        return self.size or image_size(self.path)

    @property
    def all_boxes(self) -> np.ndarray:
        """With crowds and others that are set aside, as a feature store has them."""
        return self.listed[0] if self.listed else self.boxes

    def renumbered(self, classes: np.ndarray) -> "LabelledImage":
        """With these classes. A box whose class is -1 is set aside, as a crowd is."""
        if (kept := classes >= 0).all():
            return replace(self, classes=classes)
        boxes, single = self.listed or (self.boxes, np.ones(len(kept), bool))
        chosen = single.copy()
        chosen[single] = kept
        return replace(self, boxes=self.boxes[kept], classes=classes[kept], listed=(boxes, chosen))

    def listed_classes(self) -> np.ndarray:
        """For all of the source's boxes, with -1 for those set aside."""
        if self.listed is None:
            return self.classes
        classes = np.full(len(self.listed[1]), -1)
        classes[self.listed[1]] = self.classes
        return classes


class LeftOut(NamedTuple):
    source: str
    image: str
    box: str | None  # None where the whole image is left out
    cause: str

    def __str__(self) -> str:
        return f"image {self.image}: {self.cause}"


@dataclass
class Screened:
    source: str
    images: list[LabelledImage] = field(default_factory=list)
    left_out: list[LeftOut] = field(default_factory=list)
    crowds: int = 0

    def counts(self) -> tuple[int, int, int, int]:
        """Good images, bad ones, and among the good images' boxes the good and the bad."""
        bad_images = sum(one.box is None for one in self.left_out)
        boxes = sum(len(image.boxes) for image in self.images)
        return len(self.images), bad_images, boxes, len(self.left_out) - bad_images

    def summary(self) -> str:
        images, bad_images, boxes, bad_boxes = self.counts()
        total = boxes + bad_boxes + self.crowds
        parts = {
            f"{bad_images:,} of the {images + bad_images:,} images as unusable": bad_images,
            f"{bad_boxes:,} of the {total:,} boxes as unusable": bad_boxes,
            f"{self.crowds:,} of the {total:,} boxes as crowds": self.crowds,
        }
        lost = "; ".join(text for text, count in parts.items() if count)
        return (
            f"{self.source}: {images:,} images with {boxes:,} boxes."
            + f" Left out: {lost}." * bool(lost)
        )

    def refuse_if_misread(self) -> None:
        images, bad_images, boxes, bad_boxes = self.counts()
        if bad_images > _MISREAD * (images + bad_images) or bad_boxes > _MISREAD * (
            boxes + bad_boxes + self.crowds
        ):
            raise InputError(
                f"{self.summary()} So much is unusable that the file must be misread. Look at it "
                f"with `vc-rcnn inspect`, or correct these:{listing(list(map(str, self.left_out)))}"
            )
        if not boxes:
            remedy = (
                "If iscrowd only marks its masks' encoding, add --keep-crowds"
                if self.crowds
                else "Give an annotated dataset"
            )
            raise InputError(f"{self.source} has no boxes, crowds aside. {remedy}.")


def screen(
    source: Store,
    pictures: Pictures,
    keys: Iterable[str],
    numbering: Mapping[str, int],
    keep_crowds: bool = False,
) -> Screened:
    """Reads every box and decodes every picture, so that no later work dies on one."""
    sound, result, keys = _SoundPictures(), Screened(str(source)), list(keys)

    def one(key: str) -> Screened:
        own = Screened(result.source)
        try:
            record = source.read(key, with_features=False, strict=False)
            path = pictures.path(key, source.names[key])
            size, content = image_size(path, record.size), sound.checked(path)
            record.size, record.crowd = record.size or size, None if keep_crowds else record.crowd
            _add_boxes(
                own,
                source,
                record,
                LabelledImage(key, path, record.size, np.zeros(0), np.zeros(0), content),
                numbering,
            )
        except InputError as error:
            own.left_out.append(LeftOut(own.source, key, None, str(error)))
        return own

    with ThreadPoolExecutor(8) as threads:
        outcomes: Iterable[Screened] = (
            own for some in batched(keys, 256) for own in threads.map(one, some)
        )
        for own in (
            with_progress(outcomes, "checking", len(keys)) if len(keys) > _QUICK else outcomes
        ):
            result.images += own.images
            result.left_out += own.left_out
            result.crowds += own.crowds
    sound.save()
    return result


def _add_boxes(
    result: Screened,
    source: Store,
    record: Record,
    image: LabelledImage,
    numbering: Mapping[str, int],
) -> None:
    if record.boxes is None or record.labels is None:
        raise InputError("It has no labelled boxes.")
    boxes, key = record.boxes, record.key
    crowd = np.zeros(len(boxes), bool) if record.crowd is None else record.crowd
    classes = np.array([numbering.get(name, -1) for name in record.labels], np.int64)
    unpoolable = box_faults(boxes, image.frame)
    faults = dict.fromkeys(
        np.flatnonzero((boxes[:, 2:] == boxes[:, :2]).all(1)).tolist(), "is a mere point"
    )
    faults |= {
        int(row): f"is of {record.labels[row]}, which is not among the known classes"
        for row in np.flatnonzero(classes < 0)
    }
    for row, fault in sorted((faults | unpoolable).items()):
        if not crowd[row]:  # Training has no use for the crowds.
            name = source.name_of_row(key, row)
            cause = record.faults.get(row) or f"{name}{', ' if row in unpoolable else ' '}{fault}"
            result.left_out.append(LeftOut(result.source, key, name, f"{cause}."))
            classes[row] = -1
    image = replace(image, boxes=boxes).renumbered(np.where(crowd, -1, classes))
    result.images.append(replace(image, listed=None) if unpoolable else image)
    result.crowds += int(crowd.sum())


class _SoundPictures:
    """The hashes of pictures that have decoded, kept in the user's cache for the next start."""

    def __init__(self) -> None:
        self._file, self._new = user_cache() / "sound-pictures.txt", set[str]()
        self._known = set[str]()
        with suppress(OSError, ValueError):
            self._known = set(self._file.read_text().split())

    def checked(self, path: str) -> str:
        if (content := content_hash(path)) not in self._known:
            check_decodes(path)
            self._new.add(content)
        return content

    def save(self) -> None:
        with suppress(OSError):
            self._file.parent.mkdir(parents=True, exist_ok=True)
            with open(self._file, "a") as file:
                file.write("".join(f"\n{content}" for content in self._new))
