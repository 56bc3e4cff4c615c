"""Keeping a downstream task's test images out of training."""

from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path

from ..common.errors import MISSHAPEN, reading
from ..common.files import read_json
from ..stores.annotations import karpathy
from ..stores.keys import key_of_id, key_of_name, without_image_suffix
from .datasets import Dataset


def without_listed(dataset: Dataset, path: Path) -> Dataset:
    is_listed = listed_in(path, {image.key for image in dataset.images})
    return replace(
        dataset, images=[one for one in dataset.images if not is_listed(one.key, one.path)]
    )


def listed_in(path: Path, keys: Collection[str]) -> Callable[[str, str], bool]:
    """A test of an image's key and file. An entry is an id if among `keys`, and otherwise a name.

    COCO's names also spell their id, which finds an image whose file has been renamed.
    """
    listed = _read_entries(path)
    coco_ids = {key_of_name(one) for one in listed if key_of_name(one) != without_image_suffix(one)}
    ids = (listed | coco_ids).intersection(keys)
    names = {bare_name(one) for one in listed - ids}
    return lambda key, file: key in ids or bare_name(file) in names


def _read_entries(path: Path) -> set[str]:
    """One to a line, a JSON list, or the val and test images of a Karpathy split."""
    remedy = "Give one image id to a line, a JSON list, or a Karpathy split file."
    with reading(path, remedy, *MISSHAPEN):
        if path.suffix.lower() != ".json":
            entries = path.read_text("utf-8-sig").splitlines()
        elif isinstance(content := read_json(path), list):
            entries = content
        else:
            images = karpathy.images_of_splits(content, karpathy.HELD_OUT, path)
            entries = [image.get(field, "") for image in images for field in ("cocoid", "filename")]
        if not all(isinstance(one, str | int | float) for one in entries):
            raise ValueError("it has an entry that is neither an id nor a name")
        if not (listed := {key_of_id(one).strip() for one in entries} - {""}):
            raise ValueError("it lists no images")
    return listed


def bare_name(path: str) -> str:
    return key_of_name(path.replace("\\", "/").rpartition("/")[2]).casefold()
