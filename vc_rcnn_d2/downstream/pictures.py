"""The regions attended to for each word or question, one row of pictures for each setting."""

import textwrap
from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from PIL import Image
from torch import Tensor

from ..common.errors import InputError
from ..common.figures import png
from ..common.files import write_bytes
from ..data.images import load_image
from ..data.matching import ImageFolders
from ..stores import Record, Store
from .comparison import Comparison
from .settings import SETTINGS
from .task import Attention

_PICTURES, _BOXES_SHOWN = 6, 3
_TAG = {"facecolor": "red", "linewidth": 0, "pad": 1}


class Pictures:
    """Finds its images when it is made, so that a wrong path is refused before any training."""

    def __init__(self, boxes: Store, keys: Sequence[str], folders: Sequence[Path]) -> None:
        records = boxes.readable(keys)
        worth_showing = (one for one in records if one.boxes is not None and len(one.boxes) > 1)
        self._records = {record.key: record for record in islice(worth_showing, _PICTURES)}
        if not self._records:
            raise InputError(f"Pictures need the boxes of {boxes}. Give --boxes.")
        names = {key: record.image_name for key, record in self._records.items()}
        self._paths = ImageFolders(folders).match(names, boxes)

    def draw(self, comparison: Comparison, settings: Sequence[str], seed: int) -> None:
        keys = list(self._paths)
        rows = {SETTINGS[one].title: comparison.attention(one, seed, keys) for one in settings}
        for place, key in enumerate(keys):
            record = self._records[key]
            image = load_image(self._paths[key], record.size)
            figure = _figure(image, record, {title: row[place] for title, row in rows.items()})
            write_bytes(comparison.folder / f"attention-{place + 1}.png", png(figure))


def _figure(image: Image.Image, record: Record, rows: Mapping[str, Attention]) -> Figure:
    columns = max(1, *(len(row.weights) for row in rows.values()))
    width = 1.7 if columns > 4 else 3
    height = width * image.height / image.width + 0.8
    figure = Figure((width * columns, height * len(rows)), layout="constrained")
    boxes = np.asarray(record.boxes) * np.tile(np.divide(image.size, record.size or image.size), 2)
    parts = figure.subfigures(len(rows), squeeze=False)[:, 0]
    for part, (setting, row) in zip(parts, rows.items(), strict=True):
        title = f"{setting}: {row.title}" if row.title else setting
        part.suptitle(title, parse_math=False, weight="bold")
        for place, (label, weights) in enumerate(row.weights, 1):
            axes = part.add_subplot(1, columns, place)
            axes.imshow(image)
            axes.set_axis_off()
            axes.set_title(textwrap.fill(label, 36), parse_math=False, fontsize=10)
            _draw_boxes(axes, boxes, weights)
    return figure


def _draw_boxes(axes: Axes, boxes: np.ndarray, weights: Tensor) -> None:
    """The box with the most weight is red, with that weight; the next two are thin and white."""
    best, *others = weights.argsort(descending=True)[:_BOXES_SHOWN].tolist()
    for box in (*others, best):
        x1, y1, x2, y2 = boxes[box]
        colour, thickness = ("red", 2) if box == best else ("white", 0.7)
        axes.add_patch(Rectangle((x1, y1), x2 - x1, y2 - y1, fill=False, ec=colour, lw=thickness))
    tag = axes.text(x1, y1, f"{weights[best]:.2f}", color="white", size=8, va="top", bbox=_TAG)
    tag.set_in_layout(False)
