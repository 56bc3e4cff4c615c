"""Asking what causes what, and what features are worth."""

from argparse import ArgumentParser
from pathlib import Path

from ...common.choices import PAPERS_VARIANTS, VARIANT_NAMES
from ...downstream.presets import PRESETS
from ...downstream.settings import SETTINGS, STORES
from ...stores.annotations import karpathy
from . import shared
from .shared import command, paths, positive


@command(
    "compare P(Y|X) with P(Y|do(X)) from labels alone",
    "train.json --pair keyboard chair --output effects",
)
def intervene(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("annotations", type=Path, metavar="SOURCE", help="labelled boxes, or labels alone")
    add("--output", type=Path, required=True, metavar="DIR", help="for effects.csv and the figures")
    add(
        "--confounders",
        nargs="+",
        metavar="CLASS",
        help="adjust for just these, exactly (default: all, by regression)",
    )
    add("--heuristic", action="store_true", help="the supplement's sum, which is no adjustment")
    drawing = "draw this pair's figures (default: the pair that moves most)"
    add("--pair", nargs=2, action="append", metavar=("X", "Y"), help=drawing)
    shared.add_max_classes(parser)


@command(
    "fit the same linear probes to several feature stores",
    "base=base_features ours=features --train-boxes train.json",
)
def compare(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("stores", type=_named, nargs="+", metavar="[NAME=]STORE", help="the first is the base")
    shared.add_boxes_of(parser, "train", "labelled boxes to fit the probes on", required=True)
    shared.add_boxes_of(parser, "val", "labelled boxes to score (default: 30%% are held out)")
    add("--resamples", type=positive, default=1000, metavar="N", help="for the intervals")
    shared.add_box_format(parser)
    shared.add_max_classes(parser)
    shared.add_pair_by(parser)


@command(
    "train the context objectives over seeds, and compare them",
    "--config-file vc_dinov2_S.yaml --train-boxes data.yaml --val-boxes data.yaml --output out",
)
def ablate(parser: ArgumentParser) -> None:
    add = parser.add_argument
    shared.add_recipe(parser)
    shared.add_split(parser, "train", required=True)
    shared.add_split(parser, "val", required=True)
    shared.add_labels(parser)
    shared.add_seeds(parser)
    add("--variants", nargs="+", choices=VARIANT_NAMES, default=PAPERS_VARIANTS, help="objectives")
    add("--output", type=Path, required=True, metavar="DIR", help="run again to resume")
    shared.add_config_values(parser)


@command(
    "train captioning and VQA models with and without the features",
    "updown-captioner --obj base --vc features --train captions_train.json "
    "--test captions_val.json --preset small --output scores",
)
def downstream(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("model", choices=PRESETS["small"], help="aoanet-dagger is AoANet without its encoder")
    for name, what in STORES.items():
        add(
            f"--{name}", type=Path, required=name == "obj", metavar="STORE", help=f"{what} features"
        )
    texts = "COCO captions or a Karpathy split; or VQA questions and annotations"
    paths(parser)("--train", required=True, metavar="JSON", help=texts)
    paths(parser)("--test", required=True, metavar="JSON", help="the same, to evaluate on")
    add("--karpathy-split", choices=karpathy.HELD_OUT, default="test", help="to evaluate on")
    add("--output", type=Path, required=True, metavar="DIR", help="run again to resume")
    add("--preset", choices=PRESETS, default="published", help="small suits a CPU")
    add("--set", nargs="+", default=[], metavar="FIELD=VALUE", help="change the preset: epochs=5")
    about = f"{', '.join(SETTINGS)} (default: all that the stores allow)"
    add("--settings", nargs="+", choices=SETTINGS, metavar="SETTING", help=about)
    shared.add_seeds(parser)
    shared.add_labels(parser, "of the test images, to score CHAIR")
    add(
        "--object-words",
        type=Path,
        metavar="TXT",
        help="lines of a class and its other names (default: ours, for COCO)",
    )
    shared.add_images(parser, "the pictures to draw attention on")
    paths(parser)("--boxes", metavar="SOURCE", help="for those pictures, if --obj has none")


def _named(text: str) -> tuple[str, Path]:
    """NAME=PATH, or a path that is its own name."""
    name, equals, path = text.partition("=")
    return (name, Path(path)) if equals and not Path(text).exists() else (text, Path(text))
