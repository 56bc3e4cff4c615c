"""Generated scenes with a known causal graph.

    lighthouse ──> boat ──> anchor          tree
        ├────────> gull       ^
        ├─────────────────────┘
        └────────> tractor

The lighthouse is the confounder. Boats and gulls are merely correlated through it, while an anchor
truly depends on the boat.
"""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from ..common.files import write_json

SIZE = 128, 96
_CELL = 32
# Each class as a regular polygon: its corners, its rotation in degrees, and its colour.
_LOOKS = {
    "lighthouse": (3, 0, (225, 60, 50)),
    "boat": (4, 0, (50, 100, 220)),
    "gull": (3, 180, (240, 240, 240)),
    "anchor": (4, 45, (40, 40, 50)),
    "tractor": (6, 0, (240, 190, 40)),
    "tree": (24, 0, (40, 160, 70)),
}
CLASSES = list(_LOOKS)


def _chance(name: str, present: Mapping[str, bool]) -> float:
    """P(name | its parents), which come before it in CLASSES."""
    if name in ("lighthouse", "tree"):
        return 0.5
    coast = present["lighthouse"]
    if name == "anchor":
        return 0.05 + 0.6 * present["boat"] + 0.2 * coast
    return 0.8 if coast != (name == "tractor") else 0.15


def sample_objects(random: np.random.Generator) -> list[str]:
    present: dict[str, bool] = {}
    for name in CLASSES:
        present[name] = random.random() < _chance(name, present)
    return [name for name in CLASSES if present[name]]


def write_scenes(folder: Path, count: int, seed: int) -> Path:
    """Write folder/images and folder/instances.json, and return the latter."""
    random = np.random.default_rng(seed)
    (folder / "images").mkdir(parents=True, exist_ok=True)
    images: list[dict[str, object]] = []
    annotations: list[dict[str, object]] = []
    for number in range(seed * 1_000_000, seed * 1_000_000 + count):
        names = sample_objects(random)
        picture, boxes = _draw(names, random)
        picture.save(folder / "images" / f"{number}.png")
        size = {"width": picture.width, "height": picture.height}
        images.append({"id": number, "file_name": f"{number}.png", **size})
        for name, box in zip(names, boxes, strict=True):
            labels = {"image_id": number, "category_id": CLASSES.index(name) + 1}
            annotations.append({"id": len(annotations) + 1, **labels, "bbox": box})
    categories = [{"id": place + 1, "name": name} for place, name in enumerate(CLASSES)]
    content = {"images": images, "annotations": annotations, "categories": categories}
    write_json(folder / "instances.json", content)
    return folder / "instances.json"


def _draw(names: list[str], random: np.random.Generator) -> tuple[Image.Image, list[list[int]]]:
    width, height = SIZE
    background = random.normal(random.uniform(110, 170, 3), 6, (height, width, 3))
    picture = Image.fromarray(background.clip(0, 255).astype(np.uint8))
    pen, columns, boxes = ImageDraw.Draw(picture), width // _CELL, []
    for name, cell in zip(names, random.permutation(columns * (height // _CELL)), strict=False):
        radius = int(random.integers(9, 15))
        corner = np.array([cell % columns, cell // columns]) * _CELL
        x, y = (corner + random.integers(radius, _CELL - radius, 2)).tolist()
        corners, rotation, colour = _LOOKS[name]
        shade = tuple(np.clip(colour + random.integers(-15, 16, 3), 0, 255).tolist())
        pen.regular_polygon((x, y, radius), corners, rotation, fill=shade)
        boxes.append([x - radius, y - radius, 2 * radius, 2 * radius])
    return picture, boxes
