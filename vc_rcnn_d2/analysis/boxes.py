"""Boxes drawn on their pictures."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from PIL import Image

from ..data.images import load_image
from ..stores import Record

COLOURS = ("#c0392b", "#1e7f4a", "#8e44ad", "#0b7f86", "#b0306f", "#4d5560")
_COLUMNS, _MOST_TAGS = 3, 12


class _Tags:
    """Finds each tag a place within the picture that no earlier one has."""

    def __init__(self, size: tuple[int, int]) -> None:
        self._width, self._line = size[0], max(size[0] / 30, size[1] / 33)
        self._taken: list[tuple[float, float, float]] = []

    def place(self, title: str, x: float, y: float) -> tuple[float, float]:
        """Its lower left corner: at (x, y), or as little below that as is free."""
        length = 0.44 * self._line * len(title)
        x, y = max(min(x, self._width - length), 0), max(y, 0.8 * self._line)
        while any(
            x < end and start < x + length and abs(y - row) < 0.95 * self._line
            for start, end, row in self._taken
        ):
            y += self._line / 2
        self._taken.append((x, x + length, y))
        return x, y


def draw_boxes(
    axes: Axes, image: Image.Image, boxes: np.ndarray, titles: list[str], kinds: Sequence[int] = ()
) -> None:
    """Boxes of one of `kinds` share a colour. By default each has its own."""
    axes.imshow(image)
    axes.set_axis_off()
    axes.set_anchor("N")
    tags = _Tags(image.size)
    for box, (x1, y1, x2, y2) in enumerate(boxes):
        colour = COLOURS[(kinds[box] if kinds else box) % len(COLOURS)]
        axes.add_patch(Rectangle((x1, y1), x2 - x1, y2 - y1, fill=False, ec=colour, lw=2))
        if not titles[box]:
            continue
        tag = axes.text(
            *tags.place(titles[box], x1, y1),
            titles[box],
            color="white",
            size=9,
            va="bottom",
            bbox={"facecolor": colour, "linewidth": 0, "pad": 1.5},
            parse_math=False,
        )
        tag.set_in_layout(False)


def contact_sheet(samples: Sequence[tuple[Record, str]]) -> Figure:
    """Each record on the picture at its path. A class is named once in each."""
    columns = min(len(samples), _COLUMNS)
    rows = -(-len(samples) // columns)
    figure = Figure((4.2 * columns, 3.6 * rows), layout="constrained")
    for place, (record, path) in enumerate(samples, 1):
        image = load_image(path, record.size)
        frame = record.size or image.size
        image.thumbnail((800, 800))
        boxes = np.nan_to_num(np.asarray(record.boxes)) * np.tile(np.divide(image.size, frame), 2)
        labels = record.labels or [""] * len(boxes)
        classes = list(dict.fromkeys(labels))
        named = {labels.index(name) for name in classes[:_MOST_TAGS]}
        titles = [name[:24] * (row in named) for row, name in enumerate(labels)]
        axes = figure.add_subplot(rows, columns, place)
        draw_boxes(axes, image, boxes, titles, list(map(classes.index, record.labels or ())))
        axes.set_title(f"{Path(path).name[-40:]}\n", size=9, parse_math=False, pad=0)
    return figure
