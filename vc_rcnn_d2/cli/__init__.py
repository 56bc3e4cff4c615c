"""The `vc-rcnn` command. `flags` declares each subcommand, and a module of its name has `run`."""

import argparse
import importlib
import io
import logging
import sys
from collections.abc import Sequence
from typing import NoReturn

from .. import __version__
from ..common.errors import plain_message
from ..common.imports import explaining_missing_packages
from . import plugins
from .flags import COMMANDS
from .parser import Parser


def parser_of(name: str) -> Parser:
    summary, example, declare = COMMANDS[name]
    parser = Parser(f"vc-rcnn {name}", f"{summary[0].upper()}{summary[1:]}.", example)
    declare(parser)
    plugins.add_argument(parser)
    parser.set_defaults(command=name)
    return parser


def parse(argv: Sequence[str]) -> argparse.Namespace:
    if not argv or argv[0] not in COMMANDS:
        _answer_without_command(argv)
    plugins.import_named(argv[1:])  # First, since they may add choices.
    return parser_of(argv[0]).understand(argv[1:])


def _answer_without_command(argv: Sequence[str]) -> NoReturn:
    parser = Parser("vc-rcnn", "VC R-CNN region features.", COMMANDS["extract"].example)
    parser.add_argument("--version", action="version", version=f"vc-rcnn {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", parser_class=argparse.ArgumentParser)
    for name, command in COMMANDS.items():
        commands.add_parser(name, help=command.summary)
    parser.understand(argv[:1] or ["--help"])
    parser.error("Name a command first.")


def main(argv: Sequence[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # A class's name may be in any script.
        sys.stdout.reconfigure(errors="backslashreplace")
    logger = logging.getLogger("vc_rcnn_d2")
    logger.handlers = [logging.StreamHandler()]
    logger.setLevel(logging.INFO)
    try:
        with explaining_missing_packages():
            arguments = parse(sys.argv[1:] if argv is None else argv)
            # Only the command in use pays for its imports.
            importlib.import_module(f"{__name__}.{arguments.command}").run(arguments)
    except Exception as error:
        if message := plain_message(error):
            sys.exit(f"error: {message}")
        raise
    except KeyboardInterrupt:
        print("\nInterrupted. Finished work is kept.", file=sys.stderr)
        sys.exit(130)
