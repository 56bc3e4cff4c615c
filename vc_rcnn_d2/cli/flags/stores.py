"""Looking at, converting and checking files of boxes and features."""

from argparse import ArgumentParser
from pathlib import Path

from . import shared
from .shared import command, paths


@command(
    "say what a file of boxes or features is, check it, and draw a few images",
    "train.json --images images",
)
def inspect(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("source", type=Path, metavar="SOURCE", help="boxes or features in any format")
    shared.add_images(parser, "the pictures to check and draw")
    add("--draw", type=Path, default=Path("vc-rcnn-inspect.png"), metavar="PNG", help="where to")
    shared.add_box_format(parser)


@command("copy a feature store into another format", "features --join base.tsv --output joined.tsv")
def convert(parser: ArgumentParser) -> None:
    paths(parser)("input", metavar="STORE", help="features in any format")
    shared.add_store_output(parser)
    paths(parser)("--boxes", metavar="SOURCE", help="boxes and sizes that STORE lacks")
    paths(parser)("--join", metavar="STORE", help="base features to put first")
    shared.add_box_format(parser)
    shared.add_pair_by(parser)


@command("check a feature store against its boxes", "features --boxes boxes.json")
def verify(parser: ArgumentParser) -> None:
    parser.add_argument("store", type=Path, metavar="STORE", help="features in any format")
    paths(parser)("--boxes", required=True, metavar="SOURCE", help="that it should have rows for")
    shared.add_box_format(parser)
    shared.add_pair_by(parser)
