"""Generated scenes with a known causal graph.

    lighthouse ──> boat ──> anchor          tree
        ├────────> gull       ^
        ├─────────────────────┘
        └────────> tractor

The lighthouse is the confounder. Boats and gulls are merely correlated through it, while an anchor
truly depends on the boat. In `REVERSED`, a lighthouse has the opposite effects.
"""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from ..common.files import write_json
from ..confounders.graphs import Graph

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
# A confounded pair, a true link, a pair that is confounded the other way, and an unrelated one
TELLING_PAIRS = [("boat", "gull"), ("boat", "anchor"), ("boat", "tractor"), ("tree", "gull")]
_CONFUSABLE = ("boat", "gull", "anchor", "tractor")


def _graph(coast: np.ndarray) -> Graph:
    """`coast` is how coastal a scene is without a lighthouse, and with one."""
    follows, even = 0.15 + 0.65 * coast, np.array(0.5)
    anchor = 0.05 + 0.2 * coast[:, None] + 0.6 * np.arange(2)
    chances = dict(zip(CLASSES, [even, follows, follows, anchor, follows[::-1], even], strict=True))
    return Graph(
        {name: ("lighthouse", "boat")[: own.ndim] for name, own in chances.items()}, chances
    )


GRAPH, REVERSED = _graph(np.array([0, 1])), _graph(np.array([1, 0]))


def write_scenes(
    folder: Path, count: int, seed: int, graph: Graph = GRAPH, hard: bool = False
) -> Path:
    """Write folder/images and folder/instances.json, and return the latter.

    In `hard` scenes, four of the classes differ only by a noisy tint, so that context helps.
    """
    random = np.random.default_rng(seed)
    (folder / "images").mkdir(parents=True, exist_ok=True)
    images: list[dict[str, object]] = []
    annotations: list[dict[str, object]] = []
    for number in range(seed * 1_000_000, seed * 1_000_000 + count):
        names = graph.sample(random)
        picture, boxes = _draw(names, random, hard)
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


def _draw(
    names: list[str], random: np.random.Generator, hard: bool
) -> tuple[Image.Image, list[list[int]]]:
    width, height = SIZE
    background = random.normal(random.uniform(110, 170, 3), 6, (height, width, 3))
    picture = Image.fromarray(background.clip(0, 255).astype(np.uint8))
    pen, columns, boxes = ImageDraw.Draw(picture), width // _CELL, []
    for name, cell in zip(names, random.permutation(columns * (height // _CELL)), strict=False):
        radius = int(random.integers(9, 15))
        corner = np.array([cell % columns, cell // columns]) * _CELL
        x, y = (corner + random.integers(radius, _CELL - radius, 2)).tolist()
        corners, rotation, colour = *_LOOKS[name][:2], np.array(_LOOKS[name][2])
        if hard and name in _CONFUSABLE:
            corners, colour = (
                8,
                np.rint(128 + 0.5 * np.subtract(colour, 128) + random.normal(0, 35, 3)).astype(int),
            )
            rotation = 0
        shade = tuple(np.clip(colour + random.integers(-15, 16, 3), 0, 255).tolist())
        pen.regular_polygon((x, y, radius), corners, rotation, fill=shade)
        boxes.append([x - radius, y - radius, 2 * radius, 2 * radius])
    return picture, boxes
