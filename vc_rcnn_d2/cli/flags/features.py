"""From photographs to boxes, features and predictions."""

from argparse import ArgumentParser, ArgumentTypeError
from pathlib import Path

from ...common.choices import PRECISIONS, SURE
from ...stores.writing.shard import Shard
from . import shared
from .shared import command, paths, positive


@command("write the features of given or detected boxes", "--images photos --output features")
def extract(parser: ArgumentParser) -> None:
    add = parser.add_argument
    shared.add_images(parser)
    shared.add_store_output(parser)
    shared.add_weights(parser)
    add("--config-file", type=Path, metavar="YAML", help="only for other models' features")
    origin = parser.add_mutually_exclusive_group()
    paths(origin)("--boxes", metavar="SOURCE", help="in any format (default: the detector's)")
    cells = "use the N x N cells of each picture as its boxes; 1 is the whole picture"
    origin.add_argument("--grid", type=positive, nargs="+", metavar="N", help=cells)
    shared.add_detector(parser, origin)
    add("--num-boxes", type=_box_range, default="10:100", metavar="N|MIN:MAX", help="to detect")
    add(
        "--score-threshold",
        type=float,
        default=0.2,
        metavar="SCORE",
        help="decides the count between MIN and MAX",
    )
    joining = "put base features first: those of STORE, or with none those in --boxes"
    paths(parser)("--join", nargs="*", metavar="STORE", help=joining)
    shared.add_box_format(parser)
    shared.add_pair_by(parser)
    shared.add_precision(parser, PRECISIONS)
    add("--shard", type=_shard, default="0/1", metavar="K/N", help="do part K of N, counted from 0")
    shared.add_processes(parser)
    add(
        "--workers",
        type=int,
        metavar="N",
        help="decoding processes for each GPU (default: its share of the cores)",
    )


@command(
    "say what each box is, what is seen with it, and what remains when adjusted",
    "photo.jpg --draw out.png",
)
def predict(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("photo", type=Path, metavar="PHOTO")
    add("--draw", type=Path, metavar="PNG", help="draw the boxes, with both lists side by side")
    add("--json", action="store_true", help="print every class's figures as JSON, and no table")
    shared.add_weights(parser)
    origin = parser.add_mutually_exclusive_group()
    where, corners = (
        "in pixels; may be repeated (default: the detector's)",
        ("X1", "Y1", "X2", "Y2"),
    )
    origin.add_argument("--box", type=float, nargs=4, action="append", metavar=corners, help=where)
    shared.add_detector(parser, origin)
    shared.add_precision(parser)


@command("label photographs with a detector, as a COCO file", "--images photos --output boxes.json")
def detect(parser: ArgumentParser) -> None:
    add = parser.add_argument
    shared.add_images(parser, required=True)
    add("--output", type=Path, required=True, metavar="JSON", help="run again to resume")
    shared.add_detector(parser, parser)
    add("--score-threshold", type=float, default=SURE, metavar="SCORE", help="for a box to be kept")
    shared.add_precision(parser)


def _shard(text: str) -> Shard:
    number, _, total = text.partition("/")
    if not (number.isdigit() and total.isdigit() and int(number) < int(total)):
        raise ArgumentTypeError("give K/N with K from 0 to N-1, such as 0/8")
    return Shard(int(number), int(total))


def _box_range(text: str) -> tuple[int, int]:
    fewest, _, most = text.partition(":")
    if not (
        fewest.isdigit() and (most or fewest).isdigit() and 1 <= int(fewest) <= int(most or fewest)
    ):
        raise ArgumentTypeError("give a count, such as 36, or a range, such as 10:100")
    return int(fewest), int(most or fewest)
