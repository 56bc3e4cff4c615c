"""Keeping a downstream task's test images out of training."""

import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path

from ..common.errors import MISSHAPEN, InputError, reading
from ..common.files import read_json
from ..stores.annotations import karpathy
from ..stores.keys import key_of_id, key_of_name, without_image_suffix
from ..stores.store import Store

logger = logging.getLogger(__name__)


class Exclusions:
    """Lists of images to leave out. `sources` decide, together, whether an entry is an id."""

    def __init__(self, lists: Sequence[Path], sources: Sequence[Store]) -> None:
        keys = {key for source in sources for key in source.names} if lists else set()
        self._tests = {path: listed_in(path, keys) for path in lists}

    def remaining(self, source: Store, paths: Mapping[str, str]) -> list[str]:
        files = {key: paths.get(key) or name or key for key, name in source.names.items()}
        rest = list(files)
        for path, is_listed in self._tests.items():
            listed = {key for key, file in files.items() if is_listed(key, file)}
            if not (rest := [key for key in rest if key not in listed]):
                raise InputError(f"{path} excludes every image of {source}.")
            message = f"{path} excludes {len(listed)} of {len(files)} images."
            logger.log(logging.INFO if listed else logging.WARNING, message)
        return rest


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
