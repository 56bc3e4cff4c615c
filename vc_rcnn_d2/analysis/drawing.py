"""A photograph's boxes, each with what is seen with it beside what remains when adjusted."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from ..extraction.prediction import Prediction
from .boxes import COLOURS, draw_boxes
from .figures import INTERVENED, OBSERVED

_COMPANIONS, _ROW_INCHES = 4, 1.3
_LISTS = {"observed": OBSERVED, "intervened": INTERVENED}


def draw_prediction(image: Image.Image, boxes: np.ndarray, answer: Prediction) -> Figure:
    """Every box is drawn, and the first few classes get their lists."""
    listed = answer.one_of_each_class()[: len(COLOURS)] if answer.tables else []
    height = max(_ROW_INCHES * len(listed) + 0.6, min(5.5 * image.height / image.width, 6))
    figure = Figure((11.5 if listed else 5.5, height), layout="constrained")
    parts = figure.subfigures(1, 2 if listed else 1, squeeze=False)[0]
    names = [answer.class_names[number][:24] for number in answer.classes.argmax(1)]
    titles = [
        f"{name} {chance:.0%}" for name, chance in zip(names, answer.classes.max(1), strict=True)
    ]
    draw_boxes(parts[0].subplots(), image, boxes.clip(0, image.size * 2), titles)
    if not listed:
        return figure
    rows = max(len(listed), int((height - 0.6) / _ROW_INCHES))
    grid = parts[1].subplots(rows, 2, squeeze=False, sharex="row")
    for box, row in zip(listed, grid, strict=False):
        for kind, axes in zip(_LISTS, row, strict=True):
            _draw_list(axes, answer, box, kind)
        title = {"color": COLOURS[box % len(COLOURS)], "weight": "bold", "size": 10}
        row[0].set_title(f"Seen with {names[box]}", loc="left", parse_math=False, **title)
        row[1].set_title("After adjusting", loc="left", **title)
    for axes in grid[len(listed) :].flat:
        axes.set_axis_off()
    parts[1].supxlabel(
        "The chance of each class, and how many times its usual chance that is", size=9
    )
    return figure


def _draw_list(axes: Axes, answer: Prediction, box: int, kind: str) -> None:
    companions = answer.companions(box, kind, _COMPANIONS)
    places = range(len(companions))
    bars = axes.barh(places, [one.lift(kind) for one in companions], 0.7, color=_LISTS[kind])
    axes.bar_label(
        bars, [f" {getattr(one, kind):.0%}, ×{one.lift(kind):.1f}" for one in companions], size=8
    )
    axes.set_yticks(places, [one.name[:20] for one in companions], parse_math=False, size=9)
    axes.set(xticks=[], ylim=(_COMPANIONS - 0.4, -0.6), xmargin=0.7)
    if not companions:
        axes.text(0.04, 0.85, "Nothing above its usual chance", size=9, transform=axes.transAxes)
    axes.tick_params(length=0)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
