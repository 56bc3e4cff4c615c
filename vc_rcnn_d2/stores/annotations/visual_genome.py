"""Visual Genome's objects.json, with the sizes of the image_data.json beside it."""

import re
from pathlib import Path
from typing import Any

from ...common.errors import MISSHAPEN, reading
from ...common.json_stream import entries
from ..keys import key_of_id
from ..registry import Location, register_source
from ..store import Store
from .parsing_once import parsed_once
from .table import NO_CLASS, Table, as_id, four_numbers
from .table_store import TableStore

_REMEDY = "Give Visual Genome's objects.json, beside its image_data.json."


class VisualGenomeStore(TableStore):
    """A box's class is its first name, trimmed and in lower case, as in bottom-up attention."""

    kind, origin = "Visual Genome", "object"


def _key(image: dict[str, Any]) -> str:
    return key_of_id(image["image_id" if "image_id" in image else "id"])


def _parse(objects: Path, *sizes: Path) -> Table:
    table = Table()
    with reading(objects, _REMEDY, *MISSHAPEN):
        for _, image in entries(objects):
            table.add_image(key := _key(image))
            for one in image["objects"]:
                name = str((one.get("names") or [one.get("name") or ""])[0]).strip().lower()
                box = four_numbers([one.get(side) for side in "xywh"], "x, y, w and h")
                table.add_box(key, name or NO_CLASS, box, as_id(one.get("object_id")), "xywh")
    for path in sizes:
        with reading(path, _REMEDY, *MISSHAPEN):
            for _, image in entries(path):
                if (key := _key(image)) in table.places:
                    table.add_image(key, None, (image["width"], image["height"]))
    return table


def _has_objects(path: Path) -> bool:
    with open(path, "rb") as file:
        start = file.read(1 << 12).replace(b"\0", b"")
    return bool(re.match(rb'[^{]*\[\s*\{[^{]*"objects"\s*:\s*\[', start))


@register_source("Visual Genome's folder or objects.json")
def _recognise(location: Location) -> Store | None:
    path = location.path
    if path.is_dir() or path.name == "image_data.json":
        path = (path if path.is_dir() else path.parent) / "objects.json"
    if not (Location(path).is_file(".json") and _has_objects(path)):
        return None
    files = [path, *filter(Path.exists, [path.with_name("image_data.json")])]
    store = VisualGenomeStore(location.path, parsed_once(files, lambda: _parse(*files)), files)
    store.pictures = path.parent
    return store
