"""COCO instances (LVIS's, Roboflow's and labelme's too) and COCO detection results."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import MISSHAPEN, InputError, reading
from ..files import read_json
from .keys import key_of_id
from .record import Record, Store

_XYXY, _XYWH = 0, 1  # Detectron2's BoxMode, which its users save as `bbox_mode`
_MODES = {None: _XYWH, 0: _XYXY, 1: _XYWH, "0": _XYXY, "1": _XYWH}
_MODES |= {f"{prefix}XYXY_ABS": _XYXY for prefix in ("", "BoxMode.")}
_MODES |= {f"{prefix}XYWH_ABS": _XYWH for prefix in ("", "BoxMode.")}


class _Table:
    """Takes each annotation as the parser finishes it: millions of dicts would fill the memory."""

    def __init__(self, needs_boxes: bool) -> None:
        self.needs_boxes = needs_boxes
        self.numbers, self.modes = array("d"), bytearray()
        self.image_keys: list[str] = []
        self.category_keys: list[str] = []
        self.crowd = bytearray()
        self._keys: dict[object, str] = {}

    def absorb(self, entry: dict[str, Any]) -> Any:
        """An annotation becomes its row number; anything else stays as it is."""
        if "image_id" not in entry:
            return entry
        try:
            a, b, c, d = map(float, entry["bbox"] if self.needs_boxes else [0] * 4)
            mode = _MODES[entry.get("bbox_mode") if self.needs_boxes else None]
        except (KeyError, TypeError, ValueError):
            return entry
        self.numbers.extend((a, b, c, d))
        self.modes.append(mode)
        self.image_keys.append(self._key(entry["image_id"]))
        self.category_keys.append(self._key(entry.get("category_id")))
        self.crowd.append(entry.get("iscrowd") in (1, "1"))
        return len(self.crowd) - 1

    def _key(self, value: object) -> str:
        return self._keys.get(value) or self._keys.setdefault(value, key_of_id(value))


def _fault(annotation: dict[str, Any]) -> str:
    subject, mode = f"annotation {annotation.get('id', '')}", annotation.get("bbox_mode")
    if mode not in list(_MODES):
        return f"{subject} has bbox_mode {mode}, not 0 (corners) or 1 (corner and size)"
    return f"{subject} has bbox {annotation.get('bbox')}, not [x, y, width, height]"


class CocoStore(Store):
    """An image's boxes are all its annotations, crowds included, in the file's order."""

    def __init__(self, path: Path, needs_boxes: bool = True) -> None:
        super().__init__(path)
        table = _Table(needs_boxes)
        content = read_json(path, object_hook=table.absorb)
        self._numbers = np.frombuffer(table.numbers).reshape(-1, 4)
        self._has_sides = np.frombuffer(table.modes, np.uint8) == _XYWH
        self._category_keys, self._crowd = table.category_keys, table.crowd
        self._sizes: dict[str, tuple[int, int]] = {}
        self._rows: dict[str, array] = defaultdict(partial(array, "l"))
        self._damage: dict[str, str] = {}

        with reading(path, "Give COCO instances, or a list of COCO detection results.", *MISSHAPEN):
            if isinstance(content, list):
                content = {"images": [], "annotations": content}
            self._categories = content.get("categories", [])
            for image in content["images"]:
                self._add_image(image)
            for entry in content["annotations"]:
                if isinstance(entry, int):
                    key = table.image_keys[entry]
                    self._rows[key].append(entry)
                else:
                    key = key_of_id(entry["image_id"])
                    self._damage[key] = _fault(entry)
                self.names.setdefault(key, None)
            if self._damage and not table.crowd:
                raise ValueError(f"no annotation has a usable bbox: {min(self._damage.values())}")

    def _add_image(self, image: dict[str, Any]) -> None:
        key = key_of_id(image["id"])
        # LVIS v1 names its images only by address.
        name = image.get("file_name") or "/".join((image.get("coco_url") or "").split("/")[-2:])
        self._add(key, name or None)
        width, height = (int(float(image.get(side) or 0)) for side in ("width", "height"))
        if width > 0 and height > 0:
            self._sizes[key] = width, height

    def load(self, key: str, with_features: bool) -> Record:
        if key in self._damage:
            raise ValueError(self._damage[key])
        rows = np.asarray(self._rows.get(key, ()), dtype=np.intp)
        boxes = self._numbers[rows]
        if self.box_format is None:
            boxes[:, 2:] += np.where(self._has_sides[rows, None], boxes[:, :2], 0)
        return Record(key, boxes, size=self._sizes.get(key))

    def numbering(self, class_names: Sequence[str]) -> dict[str, int]:
        """Each category id's position in `class_names`, if it has one."""
        places = {name: place for place, name in enumerate(class_names)}
        return {key: places[name] for key, name in self.classes().items() if name in places}

    def labels(self, key: str, numbering: Mapping[str, int]) -> np.ndarray:
        """The class of each of the image's boxes, with -1 for a crowd."""
        try:
            rows = self._rows.get(key, ())
            numbers = [-1 if self._crowd[at] else numbering[self._category_keys[at]] for at in rows]
        except KeyError as unknown:
            raise InputError(
                f"{self.path}, image {key}: category {unknown.args[0]} is not among the known "
                "classes. List it in the categories."
            ) from None
        return np.array(numbers, np.int64)

    def all_labels(self, class_names: Sequence[str]) -> dict[str, np.ndarray]:
        numbering = self.numbering(class_names)
        return {key: self.labels(key, numbering) for key in self.names}

    def classes(self) -> dict[str, str]:
        """Class names by category id, in the order of the ids."""
        with reading(f"The categories of {self.path}", "Each needs an id and a name.", *MISSHAPEN):
            used = set(self._category_keys)
            parents = {
                category.get("supercategory")
                for category in self._categories
                if key_of_id(category["id"]) in used
            }
            names = {
                key: str(category["name"])
                for category in self._categories
                if (key := key_of_id(category["id"])) in used
                # Roboflow lists the project itself as a first category.
                or not (category.get("supercategory") == "none" and category["name"] in parents)
            }
        if not names:
            raise InputError(f"{self.path} lists no categories. Give a COCO instances file.")
        repeats = Counter(names.values())
        return {
            key: names[key] if repeats[names[key]] == 1 else f"{names[key]} ({key})"
            for key in sorted(names, key=lambda key: (len(key), key))
        }
