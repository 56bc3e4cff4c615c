"""YOLO, as Ultralytics, Darknet and labelImg write it: one text file for each image."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from ...common.errors import MISSHAPEN, reading
from ..directory import walk
from ..keys import PICTURE_SUFFIXES, keys_of_names
from ..registry import Location, register_source
from ..store import Store
from .splits import SPLITS, lines_of, split_of, splits_by_folder
from .table import NO_CLASS, Table, TableStore, extent

_PICTURE_FOLDERS = ("images", "JPEGImages")
_NOT_LABELS = ("classes", "labels", "readme", "license", "notes", "trainval", "_darknet")


@dataclass
class _Index:
    """What data.yaml or classes.txt says."""

    file: Path
    class_names: list[str]
    settings: dict[str, Any]

    @classmethod
    def read(cls, file: Path) -> "_Index | None":
        if file.suffix.lower() not in (".yaml", ".yml"):
            with reading(file, "Give one class's name to a line."):
                lines = file.read_text("utf-8-sig").strip().splitlines()
            return cls(file, [name for name in map(str.strip, lines) if name], {})
        with reading(file, "Give a YOLO data.yaml with `names`.", *MISSHAPEN):
            # Every value is text, so a class may be called "no" or "1". `download` is never run.
            settings = yaml.load(file.read_bytes(), yaml.BaseLoader)
            if not (isinstance(settings, dict) and settings.keys() & {"names", "nc"}):
                return None
            names = settings.get("names") or {}
            if isinstance(names, str):
                raise ValueError("its names are not a list")
            named = {
                int(at): name
                for at, name in (names.items() if isinstance(names, dict) else enumerate(names))
            }
            count = min(max(named) + 1 if named else int(settings["nc"]), 1 << 20)
            return cls(
                file, [str(named.get(at, f"class_{at}")).strip() for at in range(count)], settings
            )

    def pictures(self) -> dict[str, list[str]]:
        """Of each split that is there."""
        found: dict[str, list[str]] = {}
        for name, split in SPLITS.items():
            entries = self.settings.get(name) or []
            for entry in [entries] if isinstance(entries, str) else entries:
                found.setdefault(split, []).extend(self._listed(str(entry).replace("\\", "/")))
        return {split: files for split, files in found.items() if files}

    def _listed(self, entry: str) -> list[str]:
        """A data set that has been moved keeps the ends of its paths."""
        folder, parts = self.file.parent, Path(entry).parts
        roots = [folder, folder / str(self.settings.get("path") or "")]
        places = [root / entry for root in roots[:: -1 if roots[1].is_dir() else 1]]
        places += [
            folder.joinpath(*parts[start:]) for start in range(1, len(parts) - (len(parts) > 2))
        ]
        for place in places:
            if place.is_file():
                return [_located(line, place) for line in lines_of(place)]
            if files := _pictures_below(place):
                return files
        return []


def _located(line: str, listing: Path) -> str:
    parts = Path(line.replace("\\", "/")).parts
    places = [listing.parent.joinpath(*parts[start:]) for start in range(len(parts))]
    return os.path.abspath(next((one for one in places if one.exists()), places[0]))


def _label_file(picture: str) -> str:
    """The last images/ becomes labels/. Without that, the labels lie beside the picture."""
    beside = f"{os.path.splitext(picture)[0]}.txt"
    for name in _PICTURE_FOLDERS:
        before, found, after = beside.rpartition(f"/{name}/")
        if found and os.path.exists(apart := f"{before}/labels/{after}"):
            return apart
    return beside


def _pictures_below(folder: Path) -> list[str]:
    """A label file whose picture is elsewhere stands for it."""
    root = os.path.abspath(folder)
    before, found, after = f"{root}/".rpartition("/labels/")
    beside = (f"{before}/{name}/{after}".rstrip("/") for name in _PICTURE_FOLDERS if found)
    pictures = [f"{one}/{name}" for one in (root, *beside) for name in walk(one, PICTURE_SUFFIXES)]
    texts = [f"{root}/{name}" for name in walk(root, {".txt"}) if _may_be_labels(name)]
    texts = [text for text in texts if "/labels/" in text] or texts
    taken = set(map(_label_file, pictures))
    stems = {Path(text).stem for text in texts if text not in taken}
    # Where the pictures are in a folder of another name, their stems tell which is which.
    pictures = [
        one for one in pictures if os.path.exists(_label_file(one)) or Path(one).stem not in stems
    ]
    return pictures + [text for text in texts if text not in taken]


def _may_be_labels(name: str) -> bool:
    stem = name.rpartition("/")[2].partition(".")[0].lower()
    return stem not in _NOT_LABELS and not (
        stem in SPLITS or (split_of(stem) and "/" not in name and stem[-4:-2] == "20")
    )


class YoloStore(TableStore):
    """An image with no label file has no objects."""

    kind, origin = "YOLO", "line"

    def __init__(self, path: Path, index: _Index | None, splits: dict[str, list[str]]) -> None:
        pictures = list(dict.fromkeys(file for files in splits.values() for file in files))
        root = os.path.commonpath([os.path.dirname(file) for file in pictures])
        names = [_without_labels(os.path.relpath(file, root)) for file in pictures]
        keys = dict(zip(pictures, keys_of_names(names), strict=True))
        table = Table(is_normalised=True, classes=_distinct(index.class_names) if index else None)
        keypoints = index.settings.get("kpt_shape") if index else None
        labels = [file if file.endswith(".txt") else _label_file(file) for file in pictures]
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
    return (
        list(names)
        if len(set(names)) == len(names)
        else [f"{name} ({at})" if names.count(name) > 1 else name for at, name in enumerate(names)]
    )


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
        return (
            label,
            f"has {max(box):g}, where YOLO has shares of the image's sides, from 0 to 1",
            "xyxy",
        )
    return label, box, convention


def _find_index(folder: Path) -> _Index | None:
    """In the folder, or in the data set that it is a part of."""
    places = [folder, folder / "labels"]
    for inner in (folder, folder.parent):
        if not (inner.name in ("labels", *_PICTURE_FOLDERS) or split_of(inner.name)):
            break
        places.append(inner.parent)
    patterns = "data.yaml", "*.y*ml", "classes.txt", "*.names", "_darknet.labels", "*/classes.txt"
    files = (
        file for pattern in patterns for place in places for file in sorted(place.glob(pattern))
    )
    return next(filter(None, map(_Index.read, files)), None)


@register_source("a YOLO folder or its data.yaml")
def _recognise(location: Location) -> Store | None:
    folder = Path(os.path.abspath(location.path))
    if location.is_file(".yaml", ".yml", ".names") or (
        location.is_file(".txt") and folder.name.lower() == "classes.txt"
    ):
        if (index := _Index.read(folder)) is None:
            return None
        folder = folder.parent
    elif folder.is_dir() and not location.arrays:
        is_pictures = folder.name in _PICTURE_FOLDERS or folder.parent.name in _PICTURE_FOLDERS
        texts = location.below(".txt")
        index = _find_index(folder) if texts or is_pictures else None
        if index is None and not any("/labels/" in f"{folder}/{name}" for name in texts):
            return None
    else:
        return None
    splits = index.pictures() if index and index.file.parent == folder else {}
    splits = splits or {"": _pictures_below(folder)}
    files = (file for own in splits.values() for file in own)
    has_labels = any(os.path.exists(_label_file(file)) for file in files)
    return YoloStore(location.path, index, splits) if has_labels else None
