"""Open Images: a CSV file of normalised boxes, beside one that names its classes."""

import csv
from collections import Counter
from pathlib import Path

from ...common.errors import InputError, listing, reading
from ..registry import Location, register_source
from ..store import Store
from .csv_boxes import CsvStore, parse
from .csv_header import Header
from .parsing_once import parsed_once
from .table import Table

_COLUMNS = {"imageid", "labelname", "xmin", "xmax", "ymin", "ymax"}


class OpenImagesStore(CsvStore):
    """IsGroupOf marks a crowd. The boxes fit the pixels as they are stored, unturned."""

    kind, is_upright = "Open Images", False


def _named(path: Path, header: Header, descriptions: list[Path]) -> Table:
    table, names = parse(path, header), dict[str, str]()
    for file in descriptions:
        with (
            reading(file, "Give Open Images' class descriptions."),
            open(file, encoding="utf-8-sig", newline="") as text,
        ):
            names |= {row[0].strip(): row[1].strip() for row in csv.reader(text) if row[1:]}
    names = {label: names.get(label, label) for label in table.labels}
    uses = Counter(names.values())  # Two classes are called Mouse.
    table.labels = {
        names[label] if uses[names[label]] == 1 else f"{names[label]} ({label})": number
        for label, number in table.labels.items()
    }
    return table


def _header(path: Path) -> Header | None:
    header = Header.find(path)
    return header if header and {title.lower() for title in header.titles} >= _COLUMNS else None


@register_source("Open Images' folder or *bbox.csv")
def _recognise(location: Location) -> Store | None:
    path = location.path
    found = [path / name for name in location.below("bbox.csv")] if path.is_dir() else [path]
    if found[1:]:
        raise InputError(
            f"{path} has several files of boxes. Give one:{listing(list(map(str, found)))}"
        )
    if not (found and Location(file := found[0]).is_file(".csv") and (header := _header(file))):
        return None
    patterns = "*class-descriptions*.csv", "../*class-descriptions*.csv", "../metadata/classes.csv"
    descriptions = next(filter(None, (sorted(file.parent.glob(one)) for one in patterns)), [])
    files = [file, *descriptions]
    store = OpenImagesStore(
        path, parsed_once(files, lambda: _named(file, header, descriptions)), files
    )
    store.pictures = path if path.is_dir() else None
    return store
