"""COCO instances (LVIS's, Roboflow's and labelme's too) and COCO detection results."""

from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...common.errors import MISSHAPEN, InputError, reading
from ...common.json_stream import entries
from ..keys import key_of_id
from ..registry import Location, register_source
from ..store import Store
from .parsing_once import parsed_once
from .table import Table, as_id, extent, four_numbers
from .table_store import TableStore

# Detectron2's BoxMode, which its users save as `bbox_mode`
_MODES = {"None": "xywh", "0": "xyxy", "1": "xywh", "XYXY_ABS": "xyxy", "XYWH_ABS": "xywh"}


class CocoStore(TableStore):
    kind, origin = "COCO JSON", "annotation"


def _parse(path: Path) -> Table:
    table, categories, is_usable = Table(), [], False
    listed: dict[str, None] = {}
    with reading(path, "Give COCO instances, or a list of COCO detection results.", *MISSHAPEN):
        for section, entry in entries(path):
            if section == "images":
                listed[_add_image(table, entry)] = None
            elif section in ("annotations", ""):
                _add_annotation(table, entry)
                is_usable = is_usable or "bbox" in entry or "category_id" in entry
            elif section == "categories":
                categories.append(entry)
        if table.labels and not is_usable:
            raise ValueError("no annotation has a bbox or a category")
    if listed:
        unlisted = [key for key in table.places if key not in listed]
        table.damage |= dict.fromkeys(unlisted, 'it has annotations, but is not among the "images"')
        table.put_first(listed)
    names = {}
    try:
        names = _class_names(path, categories, set(table.labels))
    except InputError as error:
        table.class_fault = str(error)
    table.classes = list(names.values())
    table.labels = {names.get(key) or f"category {key}": at for key, at in table.labels.items()}
    return table


def _add_image(table: Table, image: dict[str, Any]) -> str:
    if not isinstance(image["id"], str | int | float):
        raise ValueError(f"an image has the id {image['id']}")
    key = key_of_id(image["id"])
    # LVIS v1 names its images only by address.
    name = image.get("file_name") or "/".join((image.get("coco_url") or "").split("/")[-2:])
    table.add_image(key, name, (image.get("width"), image.get("height")))
    return key


def _add_annotation(table: Table, entry: dict[str, Any]) -> None:
    box, convention = _box(entry)
    key, category = key_of_id(entry["image_id"]), key_of_id(entry.get("category_id"))
    crowd = entry.get("iscrowd") in (1, "1")
    table.add_box(key, category, box, as_id(entry.get("id")), convention, crowd)


def _box(entry: dict[str, Any]) -> tuple[list[float] | str, str]:
    bbox, mode = entry.get("bbox"), str(entry.get("bbox_mode")).removeprefix("BoxMode.")
    if not bbox and isinstance(polygons := entry.get("segmentation"), list):
        with suppress(TypeError, ValueError):
            parts = polygons if polygons and isinstance(polygons[0], list) else [polygons]
            return extent([float(number) for part in parts for number in part]), "xyxy"
    if mode not in _MODES:
        return f"has bbox_mode {mode}, not 0 (corners) or 1 (corner and size)", "xywh"
    if isinstance(box := four_numbers(bbox, ""), str):
        more = isinstance(bbox, list) and len(bbox) == 5
        fifth = f"; {bbox[4]} may be a score or an angle" if bbox and more else ""
        box = f"has bbox {bbox}, not [x, y, width, height]{fifth}"
    return box, _MODES[mode]


def _class_names(path: Path, categories: list[Any], used: set[str]) -> dict[str, str]:
    """Class names by category id, in the order of the ids."""
    with reading(f"The categories of {path}", "Each needs an id and a name.", *MISSHAPEN):
        parents = {one.get("supercategory") for one in categories if key_of_id(one["id"]) in used}
        names = {
            key: category["name"]
            for category in categories
            if (key := key_of_id(category["id"])) in used
            # Roboflow lists the project itself as a first category.
            or not (category.get("supercategory") == "none" and category["name"] in parents)
        }
        if nameless := [key for key, name in names.items() if name in (None, "")]:
            raise ValueError(f"category {nameless[0]} has no name")
    repeats = Counter(map(str, names.values()))
    return {
        key: str(names[key]) if repeats[str(names[key])] == 1 else f"{names[key]} ({key})"
        for key in sorted(names, key=lambda key: (len(key), key))
    }


@register_source("COCO .json")
def _recognise(location: Location) -> Store | None:
    path = location.path
    if not location.is_file(".json"):
        return None
    return CocoStore(path, parsed_once([path], lambda: _parse(path)))
