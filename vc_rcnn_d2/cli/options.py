"""Arguments that several commands share."""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

from ..common.errors import InputError
from ..stores.pairing import PAIRINGS
from ..stores.record import BOX_FORMATS


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def path_lists(parser: argparse._ActionsContainer) -> Callable[..., object]:
    """`add_argument` for several paths."""
    return partial(parser.add_argument, type=Path, nargs="+")


def add_config_values(parser: argparse.ArgumentParser) -> None:
    example = "config values, such as SOLVER.BASE_LR 0.001"
    parser.add_argument("opts", nargs="*", metavar="KEY VALUE", help=example)


def refuse_config_keys(arguments: argparse.Namespace, *keys: str) -> None:
    """For keys that the command sets itself."""
    if own := [key for key in arguments.opts[::2] if key in keys]:
        raise InputError(f"{own[0]} would be ignored, since this command sets it. Leave it out.")


def add_box_format(parser: argparse.ArgumentParser) -> None:
    meanings = "; ".join(f"{name}: {meaning}" for name, meaning in BOX_FORMATS.items())
    about = f"how the boxes are written, if not as their format has it ({meanings})"
    parser.add_argument("--box-format", choices=BOX_FORMATS, help=about)


def add_max_classes(parser: argparse.ArgumentParser) -> None:
    about = "keep only the N most frequent classes, for an open vocabulary such as Visual Genome's"
    parser.add_argument("--max-classes", type=positive, metavar="N", help=about)


def add_pair_by(parser: argparse.ArgumentParser) -> None:
    about = "what a store's keys are, where both ids and pictures' names would fit"
    parser.add_argument("--pair-by", choices=PAIRINGS, help=about)


def add_seeds(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2], help="default 0 1 2")


def seeds(arguments: argparse.Namespace) -> list[int]:
    """A repeated seed would narrow the intervals."""
    if min(arguments.seeds) < 0 or len(set(arguments.seeds)) < len(arguments.seeds):
        raise InputError("--seeds must be distinct, and not negative.")
    return arguments.seeds
