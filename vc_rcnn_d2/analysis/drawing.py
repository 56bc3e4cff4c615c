"""A photograph's boxes, each with what is seen with it beside what remains when adjusted."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from PIL import Image

from ..extraction.prediction import Prediction
from .figures import INTERVENED, OBSERVED

COLOURS = ("#c0392b", "#1e7f4a", "#8e44ad", "#0b7f86", "#b0306f", "#4d5560")
_COMPANIONS = 4
_LISTS = {"observed": ("Seen with it", OBSERVED), "intervened": ("After adjusting", INTERVENED)}


def draw_prediction(image: Image.Image, boxes: np.ndarray, answer: Prediction) -> Figure:
    """Every box is drawn, and the first few get their lists."""
    listed = min(len(boxes), len(COLOURS)) if answer.tables else 0
    height = max(1.35 * listed + 0.3, min(5.5 * image.height / image.width, 7))
    figure = Figure((11.5 if listed else 5.5, height), layout="constrained")
    parts = figure.subfigures(1, 2 if listed else 1, squeeze=False)[0]
    axes = parts[0].subplots()
    axes.imshow(image)
    axes.set_axis_off()
    titles = [
        f"{box + 1} {answer.class_names[chances.argmax()]} {chances.max():.0%}"
        for box, chances in enumerate(answer.classes)
    ]
    for box, (x1, y1, x2, y2) in enumerate(boxes.clip(0, image.size * 2)):
        colour = COLOURS[box % len(COLOURS)]
        axes.add_patch(Rectangle((x1, y1), x2 - x1, y2 - y1, fill=False, ec=colour, lw=2))
        tag = {"facecolor": colour, "linewidth": 0, "pad": 1.5}
        label = axes.text(
            x1,
            y1,
            titles[box],
            color="white",
            size=9,
            va="bottom",
            bbox=tag,
            parse_math=False,
            clip_on=False,
        )
        label.set_in_layout(False)
        label.set_verticalalignment("top" if y1 < 0.05 * image.height else "bottom")
    if listed:
        grid = parts[1].subplots(listed, 2, squeeze=False, sharex="row")
        for box, row in enumerate(grid):
            for kind, own in zip(_LISTS, row, strict=True):
                _draw_list(own, answer, box, kind)
            row[0].set_ylabel(
                titles[box], color=COLOURS[box], weight="bold", size=9, parse_math=False
            )
        for (heading, colour), own in zip(_LISTS.values(), grid[0], strict=True):
            own.set_title(heading, color=colour, weight="bold", size=10, loc="left")
        parts[1].supxlabel(
            "The chance of each class, and how many times its usual chance that is", size=9
        )
    return figure


def _draw_list(axes: Axes, answer: Prediction, box: int, kind: str) -> None:
    companions = answer.companions(box, kind, _COMPANIONS)
    places = range(len(companions))
    bars = axes.barh(places, [one.lift(kind) for one in companions], 0.7, color=_LISTS[kind][1])
    axes.bar_label(
        bars, [f" {getattr(one, kind):.0%}, ×{one.lift(kind):.1f}" for one in companions], size=8
    )
    axes.set_yticks(places, [one.name[:20] for one in companions], parse_math=False, size=9)
    axes.set(xticks=[], ylim=(_COMPANIONS - 0.4, -0.6), xmargin=0.7)
    axes.tick_params(length=0)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
