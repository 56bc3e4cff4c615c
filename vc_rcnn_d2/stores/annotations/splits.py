"""Telling a data set's training, validation and test images apart."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from ...common.errors import reading

SPLITS = {"train": "train", "training": "train", "val": "val", "valid": "val", "validation": "val"}
SPLITS |= {"test": "test", "testing": "test"}


def split_of(folder: str) -> str | None:
    """As in "valid" or "train2017"."""
    return SPLITS.get(folder.lower().rstrip("0123456789_-"))


def splits_by_folder(files: Mapping[str, str]) -> dict[str, list[str]]:
    """`files` has each key's path within the source. Empty unless every one is in a split."""
    splits = defaultdict(list)
    for key, name in files.items():
        if not (split := next(filter(None, map(split_of, name.split("/")[:-1])), None)):
            return {}
        splits[split].append(key)
    return dict(splits)


def lines_of(path: Path) -> list[str]:
    """Those that are not blank, trimmed."""
    with reading(path, "Give a text file with one entry to a line."):
        return list(filter(None, map(str.strip, path.read_text("utf-8-sig").splitlines())))
