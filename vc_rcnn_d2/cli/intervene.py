"""`vc-rcnn intervene`."""

import argparse
import re
from pathlib import Path

from ..analysis.figures import pair_figures
from ..common.errors import InputError
from ..common.figures import png
from ..common.files import write_bytes
from ..common.intervals import table
from ..confounders.counting import intervene
from ..stores import open_labelled


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("annotations", type=Path, metavar="SOURCE", help="labelled boxes, or labels alone")
    add("--output", type=Path, required=True, metavar="DIR", help="for effects.csv and the figures")
    add("--confounders", nargs="+", metavar="CLASS", help="adjust for these, not by the heuristic")
    drawing = "draw this pair's figures; by default, those of the pair that moves most"
    add("--pair", nargs=2, action="append", metavar=("X", "Y"), help=drawing)


def run(arguments: argparse.Namespace) -> None:
    store = open_labelled(arguments.annotations)
    names = store.class_names
    labels = [row[row >= 0].tolist() for row in store.classes(names).values()]
    if not any(labels):
        raise InputError(f"{store.path} has no annotations, crowds aside. Give an annotated file.")
    effects = intervene(labels, names, arguments.confounders)
    moves = effects.largest_moves()
    drawn = [effects.pair(*pair) for pair in arguments.pair] if arguments.pair else moves[:1]
    if any(pair.x == pair.y or not pair.support for pair in drawn):
        raise InputError("--pair needs two different classes, the first of which has boxes.")

    written = [arguments.output / "effects.csv"]
    effects.write_csv(written[0])
    for pair in drawn:
        stem = re.sub(r"\W+", "_", pair.x)[:60] + "-" + re.sub(r"\W+", "_", pair.y)[:60]
        for kind, figure in pair_figures(effects, pair.x, pair.y).items():
            written.append(arguments.output / f"{stem}-{kind}.png")
            write_bytes(written[-1], png(figure))

    print(f"{len(labels)} images. P(Y|do(X)) is {effects.method}.\n")
    rows = [
        {
            "X": pair.x,
            "Y": pair.y,
            "observed": f"{pair.p_observed:.3f}",
            "intervened": f"{pair.p_intervened:.3f}",
            "images with X": str(pair.support),
            "with both": str(pair.together),
            "strata covered": f"{pair.coverage:.0%}",
        }
        for pair in dict.fromkeys([*drawn, *moves])
    ]
    print(table(rows) if rows else "No two classes can be compared.")
    print("\nWrote", *written, sep="\n  ")
