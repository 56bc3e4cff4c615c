"""Karpathy's dataset_coco.json and its like, which put each image in a split."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from ...common.errors import parse_each

TRAINING, HELD_OUT = ("train", "restval"), ("val", "test")


def images_of_splits(content: dict[str, Any], splits: Collection[str], path: Path) -> list[Any]:
    images, remedy = content["images"], "Give a Karpathy split file."
    found = parse_each(_split, images, f"{path}, image", remedy)
    return [image for image, split in zip(images, found, strict=True) if split in splits]


def _split(image: dict[str, Any]) -> str:
    """A misspelt split would let a test image into training, so it is refused."""
    split = str(image["split"]).strip().lower()
    if split not in TRAINING + HELD_OUT:
        raise ValueError(f"its split is {split!r}, not {' or '.join(TRAINING + HELD_OUT)}")
    return split
