"""Labelled images, from users' files or Detectron2's catalog, checked before any long work."""

import hashlib
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.structures import BoxMode

from ..common.errors import MISSHAPEN, InputError, listing, reading
from ..stores import open_labelled
from ..stores.conventions import check_box_format
from ..stores.keys import key_of_id
from ..stores.provenance import content_hash
from ..stores.record import Record, as_boxes
from ..stores.store import Store
from .images import Size, image_size
from .matching import ImageFolders
from .preparation import check_boxes


@dataclass(frozen=True, slots=True)
class LabelledImage:
    key: str
    path: str
    size: Size | None
    boxes: np.ndarray  # float32 (n, 4): x1, y1, x2, y2, without crowds
    classes: np.ndarray  # int64 (n,)
    content: str = ""  # The hash of the file
    # Where the source has crowds too: all its boxes in order, and which of them are `boxes`
    listed: tuple[np.ndarray, np.ndarray] | None = None

    @property
    def frame(self) -> Size:
        return self.size or image_size(self.path)


@dataclass(frozen=True)
class Dataset:
    name: str
    class_names: list[str]
    images: list[LabelledImage]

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
        if unknown := [name for name, count in used if count and name not in places]:
            raise InputError(
                f"{self.name} has boxes of classes that the model lacks. Rename them, or list them "
                f"in the training file's categories:{listing(unknown)}"
            )
        renumbered = np.array([places.get(name, -1) for name in self.class_names])
        images = [replace(image, classes=renumbered[image.classes]) for image in self.images]
        return Dataset(self.name, list(class_names), images)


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
    annotations: Path, folders: Sequence[Path], box_format: str | None = None
) -> Dataset:
    """Labelled boxes in any known format, with their pictures in `folders`."""
    store = open_labelled(annotations, box_format)
    class_names, paths = store.class_names, ImageFolders(folders).match(store.names, annotations)
    numbering = {name: place for place, name in enumerate(class_names)}
    check_box_format(store, lambda key: image_size(paths[key]))
    images, problems = [], []
    for key, name in store.names.items():
        try:
            record = store.read(key, with_features=False)
            labels = record.classes(numbering)
        except InputError as error:
            problems.append(f"image {key}: {error}")
            continue
        if key in paths:
            boxes, single = as_boxes(record.boxes), labels >= 0
            image = LabelledImage(key, paths[key], record.size, boxes[single], labels[single])
            images.append(image if single.all() else replace(image, listed=(boxes, single)))
        else:
            problems.append(f"image {key}: {name or 'its file'} is not in the image folder.")
    return _checked(Dataset(str(annotations), class_names, images), problems)


def load_registered(name: str) -> Dataset:
    if name not in DatasetCatalog:
        raise InputError(
            f"No dataset {name!r} is registered. Give --train-boxes and --train-images."
        )
    with reading(
        f"The dataset {name}",
        "Put its files in place, or give --train-boxes.",
        *MISSHAPEN,
        AssertionError,
    ):
        images = [_from_catalog(entry) for entry in DatasetCatalog.get(name)]
        class_names = list(MetadataCatalog.get(name).thing_classes)
    problems = [
        f"image {image.key}: a category_id is not an index into thing_classes."
        for image in images
        if ((image.classes < 0) | (image.classes >= len(class_names))).any()
    ]
    return _checked(Dataset(name, class_names, images), problems)


def concatenate(datasets: Sequence[Dataset]) -> Dataset:
    names = list(dict.fromkeys(name for dataset in datasets for name in dataset.class_names))
    images = [image for dataset in datasets for image in dataset.in_classes(names).images]
    return Dataset(" + ".join(dataset.name for dataset in datasets), names, images)


def _from_catalog(entry: dict[str, Any]) -> LabelledImage:
    single = [one for one in entry.get("annotations", ()) if not one.get("iscrowd")]
    boxes = [
        BoxMode.convert([float(value) for value in one["bbox"]], one["bbox_mode"], BoxMode.XYXY_ABS)
        for one in single
    ]
    return LabelledImage(
        key_of_id(entry.get("image_id", entry["file_name"])),
        str(entry["file_name"]),
        (entry["width"], entry["height"]) if "width" in entry else None,
        as_boxes(boxes),
        np.array([one["category_id"] for one in single], np.int64),
    )


def _checked(dataset: Dataset, problems: list[str]) -> Dataset:
    """Read every image's header and every box, and report all that is wrong at once."""

    def check(image: LabelledImage) -> LabelledImage:
        try:
            size = image_size(image.path, image.size)
            image = replace(image, size=image.size or size, content=content_hash(image.path))
            check_boxes(image.boxes, image.size or size)
        except InputError as error:
            problems.append(f"image {image.key}: {error}")
        try:
            if image.listed and image.size:
                check_boxes(image.listed[0], image.size)
        except InputError:  # Training has no use for the crowds.
            image = replace(image, listed=None)
        return image

    with ThreadPoolExecutor(8) as threads:
        images = list(threads.map(check, dataset.images))
    if problems:
        raise InputError(
            f"{dataset.name} has {len(problems)} unusable image(s). Correct or remove their "
            f"records:{listing(sorted(problems), 20)}"
        )
    if not any(len(image.boxes) for image in images):
        raise InputError(f"{dataset.name} has no boxes, crowds aside. Give an annotated dataset.")
    return replace(dataset, images=images)
