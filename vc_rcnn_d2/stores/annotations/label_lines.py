"""Labels without boxes, as JSON lines: {"image_id": 9, "labels": ["bowl", "orange"]}.

A line may give "category_ids" in place of "labels", which are then those of MS-COCO.
"""

import gzip
import json
from pathlib import Path

from ...common.errors import parse_each, reading
from ..keys import key_of_id
from ..record import Record
from ..registry import Location, register_source
from ..store import Store
from .coco_classes import COCO_CLASSES

_REMEDY = 'Give lines with "image_id", and "labels" or the "category_ids" of MS-COCO.'


class LabelLines(Store):
    kind = "labels as JSON lines"

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        opener = gzip.open if path.suffix.lower() == ".gz" else open
        with reading(path, _REMEDY), opener(path, "rt", encoding="utf-8-sig") as lines:
            entries = parse_each(_entry, filter(str.strip, lines), f"{path}, entry", _REMEDY)
        self._labels = {key: labels for key, _, labels in entries}
        for key, name, _ in entries:
            self._add(key, name)

    def load(self, key: str, with_features: bool) -> Record:
        return Record(key, labels=self._labels[key])


def _entry(line: str) -> tuple[str, str | None, list[str]]:
    entry = json.loads(line)
    labels = (
        entry["labels"]
        if "labels" in entry
        else [COCO_CLASSES[int(one)] for one in entry["category_ids"]]
    )
    if not isinstance(labels, list):
        raise ValueError(f"its labels are {labels!r}, not a list")
    return key_of_id(entry["image_id"]), entry.get("file_name"), list(map(str, labels))


@register_source("labels as .jsonl or .jsonl.gz")
def _recognise(location: Location) -> Store | None:
    is_ours = (
        location.path.name.lower().endswith((".jsonl", ".jsonl.gz")) and location.path.is_file()
    )
    return LabelLines(location.path) if is_ours else None
