"""`vc-rcnn intervene`."""

import argparse
import re
import textwrap

from ..analysis.figures import effects_figure, pair_figures
from ..common.errors import InputError
from ..common.figures import png
from ..common.files import write_bytes
from ..common.intervals import table
from ..confounders.counting import intervene
from ..confounders.effects import Effects
from ..confounders.tables import LIMITS, Pair
from ..stores import open_labelled
from .closing import suggest


def run(arguments: argparse.Namespace) -> None:
    store = open_labelled(arguments.annotations)
    names = store.commonest_classes(arguments.max_classes)
    labels = [row[row >= 0].tolist() for row in store.classes(names, others=True).values()]
    if not any(labels):
        raise InputError(f"{store.path} has no annotations, crowds aside. Give an annotated file.")
    effects = intervene(labels, names, arguments.confounders, arguments.heuristic)
    moves = effects.largest_moves(10)
    drawn = [effects.pair(*pair) for pair in arguments.pair] if arguments.pair else moves[:1]
    if any(pair.x == pair.y or not pair.support for pair in drawn):
        raise InputError("--pair needs two different classes, the first of which has boxes.")

    written = [arguments.output / "effects.csv"]
    effects.write_csv(written[0])
    shown = list(dict.fromkeys([*drawn, *moves]))
    if shown:
        written.append(arguments.output / "effects.png")
        write_bytes(written[-1], png(effects_figure(shown[:10])))
    for pair in drawn:
        stem = re.sub(r"\W+", "_", pair.x)[:60] + "-" + re.sub(r"\W+", "_", pair.y)[:60]
        for kind, figure in pair_figures(effects, pair.x, pair.y).items():
            written.append(arguments.output / f"{stem}-{kind}.png")
            write_bytes(written[-1], png(figure))

    print(f"{len(labels)} images. P(Y|do(X)) is {effects.method}.\n")
    print(
        table([_row(effects, pair) for pair in shown])
        if shown
        else "No two classes can be compared."
    )
    if effects.regression:
        print(f"\n{textwrap.fill(LIMITS, 100)}")
    print("\nWrote", *written, sep="\n  ")
    if moves[1:] and not arguments.pair:
        suggest(
            "intervene",
            arguments.annotations,
            "--output",
            arguments.output,
            "--pair",
            moves[1].x,
            moves[1].y,
        )


def _row(effects: Effects, pair: Pair) -> dict[str, str]:
    interval = effects.interval(pair.x, pair.y)
    doubt = (
        {"95% interval": f"{interval[0]:.3f} to {interval[1]:.3f}"}
        if interval
        else {"strata covered": f"{pair.coverage:.0%}"}
    )
    return {
        "X": pair.x,
        "Y": pair.y,
        "observed": f"{pair.p_observed:.3f}",
        "intervened": f"{pair.p_intervened:.3f}",
        **doubt,
        "images with X": str(pair.support),
        "with both": str(pair.together),
    }
