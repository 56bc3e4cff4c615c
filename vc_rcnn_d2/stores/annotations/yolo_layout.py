"""Where a YOLO data set keeps its class names, pictures and labels."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from ...common.errors import MISSHAPEN, reading
from ..directory import walk
from ..keys import PICTURE_SUFFIXES
from .splits import SPLITS, lines_of, split_of

PICTURE_FOLDERS = ("images", "JPEGImages")
_NOT_LABELS = ("classes", "labels", "readme", "license", "notes", "trainval", "_darknet")


@dataclass
class Index:
    """What data.yaml or classes.txt says."""

    file: Path
    class_names: list[str]
    settings: dict[str, Any]

    @classmethod
    def read(cls, file: Path) -> "Index | None":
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
            if files := pictures_below(place):
                return files
        return []


def _located(line: str, listing: Path) -> str:
    parts = Path(line.replace("\\", "/")).parts
    places = [listing.parent.joinpath(*parts[start:]) for start in range(len(parts))]
    return os.path.abspath(next((one for one in places if one.exists()), places[0]))


def label_file(picture: str) -> str:
    """The last images/ becomes labels/. Without that, the labels lie beside the picture."""
    beside = f"{os.path.splitext(picture)[0]}.txt"
    for name in PICTURE_FOLDERS:
        before, found, after = beside.rpartition(f"/{name}/")
        if found and os.path.exists(apart := f"{before}/labels/{after}"):
            return apart
    return beside


def pictures_below(folder: Path) -> list[str]:
    """A label file whose picture is elsewhere stands for it."""
    root = os.path.abspath(folder)
    before, found, after = f"{root}/".rpartition("/labels/")
    beside = (f"{before}/{name}/{after}".rstrip("/") for name in PICTURE_FOLDERS if found)
    pictures = [f"{one}/{name}" for one in (root, *beside) for name in walk(one, PICTURE_SUFFIXES)]
    texts = [f"{root}/{name}" for name in walk(root, {".txt"}) if _may_be_labels(name)]
    texts = [text for text in texts if "/labels/" in text] or texts
    taken = set(map(label_file, pictures))
    stems = {Path(text).stem for text in texts if text not in taken}
    # Where the pictures are in a folder of another name, their stems tell which is which.
    pictures = [
        one for one in pictures if os.path.exists(label_file(one)) or Path(one).stem not in stems
    ]
    return pictures + [text for text in texts if text not in taken]


def _may_be_labels(name: str) -> bool:
    stem = name.rpartition("/")[2].partition(".")[0].lower()
    is_list_of_a_split = stem in SPLITS or re.fullmatch(r"(train|val|test)20\d\d", stem)
    return stem not in _NOT_LABELS and not is_list_of_a_split


def find_index(folder: Path) -> Index | None:
    """In the folder, or in the data set that it is a part of."""
    places = [folder, folder / "labels"]
    for inner in (folder, folder.parent):
        if not (inner.name in ("labels", *PICTURE_FOLDERS) or split_of(inner.name)):
            break
        places.append(inner.parent)
    patterns = "data.yaml", "*.y*ml", "classes.txt", "*.names", "_darknet.labels", "*/classes.txt"
    files = (
        file for pattern in patterns for place in places for file in sorted(place.glob(pattern))
    )
    return next(filter(None, map(Index.read, files)), None)
