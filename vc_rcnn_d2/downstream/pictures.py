"""The regions attended to for each word or question, one row of pictures for each setting."""

import textwrap
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from PIL import Image

from ..stores import Record
from .task import Attention

_BOXES_SHOWN = 3


def attention_figure(image: Image.Image, record: Record, rows: Mapping[str, Attention]) -> Figure:
    """The box with the most weight is red, with that weight; the next two are thin and white."""
    columns = max(1, *(len(row.weights) for row in rows.values()))
    width = 1.7 if columns > 4 else 3
    height = width * image.height / image.width + 0.8
    figure = Figure((width * columns, height * len(rows)), layout="constrained")
    boxes = np.asarray(record.boxes) * np.tile(np.divide(image.size, record.size or image.size), 2)
    for part, (setting, row) in zip(
        figure.subfigures(len(rows), squeeze=False)[:, 0], rows.items(), strict=True
    ):
        part.suptitle(
            f"{setting}: {row.title}" if row.title else setting, parse_math=False, weight="bold"
        )
        for place, (label, weights) in enumerate(row.weights, 1):
            axes = part.add_subplot(1, columns, place)
            axes.imshow(image)
            axes.set_axis_off()
            axes.set_title(textwrap.fill(label, 36), parse_math=False, fontsize=10)
            for rank, box in enumerate(weights.argsort(descending=True)[:_BOXES_SHOWN].tolist()):
                x1, y1, x2, y2 = boxes[box]
                look: dict[str, Any] = {
                    "edgecolor": "white" if rank else "red",
                    "linewidth": 0.7 if rank else 2,
                    "zorder": 9 - rank,
                }
                axes.add_patch(Rectangle((x1, y1), x2 - x1, y2 - y1, fill=False, **look))
                if rank == 0:
                    tag = {"facecolor": "red", "linewidth": 0, "pad": 1}
                    axes.text(
                        x1,
                        y1,
                        f"{weights[box]:.2f}",
                        color="white",
                        size=8,
                        va="top",
                        bbox=tag,
                        zorder=10,
                        in_layout=False,
                    )
    return figure
