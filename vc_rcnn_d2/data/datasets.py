"""Labelled images, from users' files or Detectron2's catalog, checked before any long work."""

import hashlib
import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from ..common.errors import InputError, listing
from ..stores import Record, Store, open_labelled
from ..stores.store import commonest
from .exclusion import Exclusions
from .screening import LabelledImage, LeftOut, screen
from .sources import Pictures

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Dataset:
    name: str
    class_names: list[str]
    images: list[LabelledImage]
    left_out: list[LeftOut] = field(default_factory=list)
    has_open_vocabulary: bool = False  # Then boxes of other classes than a model's are set aside.

    def class_counts(self) -> np.ndarray:
        classes = np.concatenate([image.classes for image in self.images])
        return np.bincount(classes, minlength=len(self.class_names))

    def fingerprint(self) -> str:
        """A hash of the pictures, their boxes and their labels."""
        digest = hashlib.sha256(repr(self.class_names).encode())
        for image in self.images:
            digest.update(repr((image.key, image.content, image.size)).encode())
            digest.update(image.boxes.tobytes() + image.classes.tobytes())
        return digest.hexdigest()[:16]

    def require_unseen(self, trained_on: Collection[str]) -> None:
        """`trained_on` holds the `content` of the training images: ids and names may differ."""
        if seen := [image.path for image in self.images if image.content in trained_on]:
            raise InputError(
                f"{len(seen)} of the {len(self.images)} validation images of {self.name} are "
                f"training images too. Remove them from one of the two:{listing(seen, 5)}"
            )

    def in_classes(self, class_names: Sequence[str]) -> "Dataset":
        """The same boxes, with classes numbered as in `class_names`."""
        places = {name: place for place, name in enumerate(class_names)}
        used = zip(self.class_names, self.class_counts(), strict=True)
        unknown = [name for name, count in used if count and name not in places]
        if unknown and not self.has_open_vocabulary:
            raise InputError(
                f"{self.name} has boxes of classes that the model lacks. Rename them, or list them "
                f"in the training file's categories:{listing(unknown)}"
            )
        renumbered = np.array([places.get(name, -1) for name in self.class_names])
        images = [image.renumbered(renumbered[image.classes]) for image in self.images]
        return replace(self, class_names=list(class_names), images=images)

    def in_commonest_classes(self, most: int) -> "Dataset":
        counts = dict(zip(self.class_names, self.class_counts().tolist(), strict=True))
        kept = replace(self, has_open_vocabulary=True).in_classes(
            commonest(self.class_names, counts, most)
        )
        logger.info(
            f"The {len(kept.class_names):,} commonest of the {len(counts):,} classes have "
            f"{kept.class_counts().sum():,} of the {sum(counts.values()):,} boxes."
        )
        return kept


class DatasetStore(Store):
    """A dataset's boxes as a box source. Keys are positions, as joined datasets may share ids."""

    def __init__(self, images: Sequence[LabelledImage]) -> None:
        super().__init__(Path("the dataset"))
        self.images = {str(place): image for place, image in enumerate(images)}
        self.paths = {key: image.path for key, image in self.images.items()}
        self.names = dict.fromkeys(self.images)

    def load(self, key: str, with_features: bool) -> Record:
        return Record(key, self.images[key].boxes, size=self.images[key].size)


def load_dataset(
    annotations: Path, folders: Sequence[Path] = (), box_format: str | None = None
) -> Dataset:
    """Labelled boxes in any known format, with their pictures in `folders`."""
    source = open_labelled(annotations, box_format)
    return dataset_of(source, Pictures.of(source, folders))


def dataset_of(
    source: Store,
    pictures: Pictures,
    exclusions: Exclusions | None = None,
    keep_crowds: bool = False,
) -> Dataset:
    """What is usable of `source`. The counts of what is not are logged."""
    keys = exclusions.remaining(source, pictures.paths) if exclusions else list(source.names)
    numbering = {name: place for place, name in enumerate(source.class_names)}
    found = screen(source, pictures, keys, numbering, keep_crowds)
    found.refuse_if_misread()
    causes = listing(list(map(str, found.left_out)), 5)
    logger.log(logging.WARNING if causes else logging.INFO, found.summary() + causes)
    return Dataset(str(source), source.class_names, found.images, found.left_out)


def concatenate(datasets: Sequence[Dataset]) -> Dataset:
    names = list(dict.fromkeys(name for dataset in datasets for name in dataset.class_names))
    images = [image for dataset in datasets for image in dataset.in_classes(names).images]
    left_out = [one for dataset in datasets for one in dataset.left_out]
    return Dataset(" + ".join(dataset.name for dataset in datasets), names, images, left_out)
