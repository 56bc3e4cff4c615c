"""VCR's detections: a JSON file beside each picture. Questions refer to its boxes by their rows."""

from collections.abc import Sequence
from pathlib import Path

from ...common.errors import MISSHAPEN, InputError, reading
from ...common.files import read_json
from ..registry import Location, register_source
from ..store import Store
from .table import Table, four_numbers
from .table_store import TableStore

_FILES_TRIED = 5


class VcrStore(TableStore):
    """Keys keep the film's folder."""

    kind = "VCR's JSON for each image"

    def __init__(self, path: Path, folder: Path, file_names: Sequence[str]) -> None:
        table = Table()
        for name in file_names:
            try:
                with reading(name, "", *MISSHAPEN):
                    _add(table, name[:-5], read_json(folder / name))
            except InputError as error:
                table.add_image(name[:-5], name[:-5])
                table.damage[name[:-5]] = str(error).strip(". ")
        super().__init__(path, table.finished(), [f"{folder}/{name}" for name in file_names])
        self.pictures = folder


def _add(table: Table, key: str, content: dict) -> None:
    table.add_image(key, key, (content.get("width"), content.get("height")))
    for box, name in list(zip(content["boxes"], content["names"], strict=True)):
        table.add_box(key, str(name), four_numbers(box[:4], "x1, y1, x2, y2 and a score"))


def _is_ours(path: Path) -> bool:
    if path.stat().st_size > 1 << 22:
        return False
    content = path.read_bytes()
    return b'"boxes"' in content and b'"names"' in content and b'"annotations"' not in content


@register_source("VCR's folder of images")
def _recognise(location: Location) -> Store | None:
    path = location.path
    if location.is_file(".json"):
        return VcrStore(path, path.parent, [path.name]) if _is_ours(path) else None
    names = location.below(".json")
    is_ours = not location.arrays and any(_is_ours(path / one) for one in names[:_FILES_TRIED])
    return VcrStore(path, path, names) if is_ours else None
