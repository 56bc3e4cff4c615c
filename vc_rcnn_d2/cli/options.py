"""Arguments that several commands share."""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

from ..errors import InputError


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def path_lists(parser: argparse._ActionsContainer) -> Callable[..., object]:
    """`add_argument` for several paths. A repeated flag adds to them: none is dropped unseen."""
    return partial(parser.add_argument, type=Path, nargs="+", action="extend")


def add_config_values(parser: argparse.ArgumentParser) -> None:
    example = "config values, such as SOLVER.BASE_LR 0.001"
    parser.add_argument("opts", nargs="*", metavar="KEY VALUE", help=example)


def add_seeds(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2], help="default 0 1 2")


def seeds(arguments: argparse.Namespace) -> list[int]:
    """A repeated seed would narrow the intervals."""
    if min(arguments.seeds) < 0 or len(set(arguments.seeds)) < len(arguments.seeds):
        raise InputError("--seeds must be distinct, and not negative.")
    return arguments.seeds
