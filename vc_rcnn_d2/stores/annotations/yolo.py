"""YOLO, as Ultralytics, Darknet and labelImg write it: one text file for each image."""

import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from ..keys import keys_of_names
from ..registry import Location, register_source
from ..store import Store
from .splits import splits_by_folder
from .table import NO_CLASS, Table, extent
from .table_store import TableStore
from .yolo_layout import PICTURE_FOLDERS, Index, find_index, label_file, pictures_below


class YoloStore(TableStore):
    """An image with no label file has no objects."""

    kind, origin = "YOLO", "line"

    def __init__(self, path: Path, index: Index | None, splits: dict[str, list[str]]) -> None:
        pictures = list(dict.fromkeys(file for files in splits.values() for file in files))
        root = os.path.commonpath([os.path.dirname(file) for file in pictures])
        names = [_without_labels(os.path.relpath(file, root)) for file in pictures]
        keys = dict(zip(pictures, keys_of_names(names), strict=True))
        table = Table(is_normalised=True, classes=_distinct(index.class_names) if index else None)
        keypoints = index.settings.get("kpt_shape") if index else None
        labels = [file if file.endswith(".txt") else label_file(file) for file in pictures]
        for key, name, file in zip(keys.values(), names, labels, strict=True):
            table.add_image(key, name)
            try:
                for number, words in _rows(file):
                    label, box, convention = _row(words, table.classes, bool(keypoints))
                    table.add_box(key, label, box, number, convention)
            except (OSError, UnicodeDecodeError) as error:
                table.damage[key] = f"{file} is no UTF-8 text file: {error}"
        if table.classes is None:
            table.classes = sorted(
                table.labels.keys() - {NO_CLASS}, key=lambda one: (len(one), one)
            )
        super().__init__(path, table.finished(), [*labels, *([index.file] if index else [])])
        has_pictures = any(not file.endswith(".txt") for file in pictures)
        self.pictures = Path(root) if has_pictures else path if path.is_dir() else path.parent
        self.splits = {
            split: [keys[file] for file in files] for split, files in splits.items() if split
        }
        self.splits = self.splits or splits_by_folder(dict(zip(keys.values(), names, strict=True)))


def _without_labels(name: str) -> str:
    return f"/{name[:-4]}".replace("/labels/", "/")[1:] if name.endswith(".txt") else name


def _distinct(names: list[str]) -> list[str]:
    uses = Counter(names)
    return [name if uses[name] == 1 else f"{name} ({at})" for at, name in enumerate(names)]


def _rows(file: str) -> Iterator[tuple[int, list[str]]]:
    lines = Path(file).read_text("utf-8-sig").splitlines() if os.path.exists(file) else []
    for number, line in enumerate(lines, 1):
        if words := line.partition("#")[0].split():
            yield number, words


def _row(
    words: list[str], names: list[str] | None, is_pose: bool
) -> tuple[str, list[float] | str, str]:
    """Decided row by row, since a file may hold both boxes and polygons."""
    fault = f"is {' '.join(words)[:80]!r}, not a class's number and a box or a polygon"
    try:
        first, *numbers = map(float, words)
    except ValueError:
        return NO_CLASS, fault, "xyxy"
    if not first.is_integer() or first < 0 or len(numbers) < 4:
        return NO_CLASS, fault, "xyxy"
    label = names[int(first)] if names and first < len(names) else f"class_{int(first)}"
    if is_pose or len(numbers) < 6:  # A fifth number is a confidence.
        box, convention = numbers[:4], "cxcywh"
    else:
        box, convention = extent(numbers[: len(numbers) // 2 * 2]), "xyxy"
    if max(box) > 2:
        return label, f"has {max(box):g}, where YOLO has shares of the image's sides", "xyxy"
    return label, box, convention


@register_source("a YOLO folder or its data.yaml")
def _recognise(location: Location) -> Store | None:
    folder = Path(os.path.abspath(location.path))
    if location.is_file(".yaml", ".yml", ".names") or (
        location.is_file(".txt") and folder.name.lower() == "classes.txt"
    ):
        if (index := Index.read(folder)) is None:
            return None
        folder = folder.parent
    elif folder.is_dir() and not location.arrays:
        is_pictures = folder.name in PICTURE_FOLDERS or folder.parent.name in PICTURE_FOLDERS
        texts = location.below(".txt")
        index = find_index(folder) if texts or is_pictures else None
        if index is None and not any("/labels/" in f"{folder}/{name}" for name in texts):
            return None
    else:
        return None
    splits = index.pictures() if index and index.file.parent == folder else {}
    splits = splits or {"": pictures_below(folder)}
    files = (file for own in splits.values() for file in own)
    has_labels = any(os.path.exists(label_file(file)) for file in files)
    return YoloStore(location.path, index, splits) if has_labels else None
