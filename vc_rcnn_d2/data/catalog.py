"""A dataset of Detectron2's catalog, as a source like any other."""

from pathlib import Path
from typing import Any

from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.structures import BoxMode

from ..common.errors import MISSHAPEN, InputError, reading
from ..stores.annotations.table import Table
from ..stores.annotations.table_store import TableStore
from ..stores.keys import key_of_id
from .sources import Pictures


class Registered(TableStore):
    def __init__(self, name: str) -> None:
        if name not in DatasetCatalog:
            raise InputError(
                f"No dataset {name!r} is registered. Give --train-boxes and --train-images."
            )
        remedy = "Put its files in place, or give --train-boxes."
        with reading(f"The dataset {name}", remedy, *MISSHAPEN, AssertionError):
            entries = DatasetCatalog.get(name)
            table = Table(classes=list(MetadataCatalog.get(name).thing_classes))
            names = dict(enumerate(table.classes or ()))
            for entry in entries:
                _add(table, entry, names)
        super().__init__(Path(name), table.finished())
        self.found = Pictures({key: str(path) for key, path in self.names.items()})


def _add(table: Table, entry: dict[str, Any], names: dict[int, str]) -> None:
    key = key_of_id(entry.get("image_id", entry["file_name"]))
    if key in table.places:  # Joined datasets may share ids.
        key = f"{key} ({len(table.places)})"
    table.add_image(key, str(entry["file_name"]), (entry.get("width"), entry.get("height")))
    for one in entry.get("annotations", ()):
        box = BoxMode.convert(list(map(float, one["bbox"])), one["bbox_mode"], BoxMode.XYXY_ABS)
        label = names.get(one["category_id"], f"category {one['category_id']}")
        table.add_box(key, label, box, crowd=bool(one.get("iscrowd")))
