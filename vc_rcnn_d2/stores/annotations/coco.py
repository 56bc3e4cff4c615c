"""COCO instances (LVIS's, Roboflow's and labelme's too) and COCO detection results."""

from array import array
from collections import Counter, defaultdict
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from ...common.errors import MISSHAPEN, InputError, reading
from ...common.files import read_json
from ..keys import key_of_id
from ..record import Record
from ..registry import Location, register_source
from ..store import Store

_XYXY, _XYWH = 0, 1  # Detectron2's BoxMode, which its users save as `bbox_mode`
_MODES = {None: _XYWH, 0: _XYXY, 1: _XYWH, "0": _XYXY, "1": _XYWH}
_MODES |= {f"{prefix}XYXY_ABS": _XYXY for prefix in ("", "BoxMode.")}
_MODES |= {f"{prefix}XYWH_ABS": _XYWH for prefix in ("", "BoxMode.")}


class _Table:
    """Takes each annotation as the parser finishes it: millions of dicts would fill the memory."""

    def __init__(self) -> None:
        self.faults: dict[int, str] = {}
        self.numbers, self.modes = array("d"), bytearray()
        self.image_keys: list[str] = []
        self.category_keys: list[str] = []
        self.crowd = bytearray()
        self._keys: dict[object, str] = {}

    def absorb(self, entry: dict[str, Any]) -> Any:
        """An annotation becomes its row number; anything else stays as it is."""
        if "image_id" not in entry or not ("bbox" in entry or "category_id" in entry):
            return entry
        try:
            a, b, c, d = map(float, entry["bbox"])
            mode = _MODES[entry.get("bbox_mode")]
        except (KeyError, TypeError, ValueError):  # Its label can still be counted.
            a, b, c, d, mode = 0, 0, 0, 0, _XYWH
            self.faults[len(self.crowd)] = _fault(entry)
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

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        table = _Table()
        content = read_json(path, object_hook=table.absorb)
        self._numbers = np.frombuffer(table.numbers).reshape(-1, 4)
        self._has_sides = np.frombuffer(table.modes, np.uint8) == _XYWH
        self._category_keys, self._crowd = table.category_keys, np.frombuffer(table.crowd, bool)
        self._sizes: dict[str, tuple[int, int]] = {}
        self._rows: dict[str, array] = defaultdict(partial(array, "l"))
        self._damage: dict[str, str] = {}

        with reading(path, "Give COCO instances, or a list of COCO detection results.", *MISSHAPEN):
            if isinstance(content, list):
                content = {"images": [], "annotations": content}
            self._categories = content.get("categories") or []
            for image in content["images"]:
                self._add_image(image)
            for entry in content["annotations"]:
                if isinstance(entry, int):
                    key = table.image_keys[entry]
                    self._rows[key].append(entry)
                    if entry in table.faults:
                        self._damage[key] = table.faults[entry]
                else:
                    key = key_of_id(entry["image_id"])
                    self._damage[key] = _fault(entry)
                self.names.setdefault(key, None)
            if self._damage and not table.crowd:
                raise ValueError("no annotation has a bbox or a category")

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
        record = self.read_labels(key)
        record.boxes, record.size = boxes, self._sizes.get(key)
        return record

    def read_labels(self, key: str) -> Record:
        rows, names = self._rows.get(key, ()), self._class_names
        categories = (self._category_keys[row] for row in rows)
        labels = [names.get(one) or f"category {one}" for one in categories]
        return Record(key, labels=labels, crowd=self._crowd[np.asarray(rows, np.intp)])

    @cached_property
    def class_names(self) -> list[str]:
        return list(self._name_classes(self._categories).values())

    @cached_property
    def _class_names(self) -> dict[str, str]:
        """Faulty categories stop only those who ask for `class_names`: the boxes are still good."""
        with suppress(InputError):
            return self._name_classes(self._categories)
        return {}

    def _name_classes(self, categories: list[Any]) -> dict[str, str]:
        """Class names by category id, in the order of the ids."""
        with reading(f"The categories of {self.path}", "Each needs an id and a name.", *MISSHAPEN):
            used = set(self._category_keys)
            parents = {
                category.get("supercategory")
                for category in categories
                if key_of_id(category["id"]) in used
            }
            names = {
                key: str(category["name"])
                for category in categories
                if (key := key_of_id(category["id"])) in used
                # Roboflow lists the project itself as a first category.
                or not (category.get("supercategory") == "none" and category["name"] in parents)
            }
        repeats = Counter(names.values())
        return {
            key: names[key] if repeats[names[key]] == 1 else f"{names[key]} ({key})"
            for key in sorted(names, key=lambda key: (len(key), key))
        }


@register_source("COCO .json")
def _recognise(location: Location) -> Store | None:
    return CocoStore(location.path) if location.is_file(".json") else None
