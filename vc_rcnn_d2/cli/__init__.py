"""The `vc-rcnn` command. Each subcommand is a module with `add_arguments` and `run`."""

import argparse
import importlib
import logging
import sys
from collections.abc import Sequence

from ..common.errors import plain_message
from ..common.imports import explaining_missing_packages
from . import plugins
from .parser import Parser

COMMANDS = {
    "demo": "train and extract on generated scenes",
    "train": "train or evaluate a model",
    "extract": "write the features of given or detected boxes",
    "detect": "label photographs with a detector, as a COCO file",
    "predict": "say what each box is, what is seen with it, and what remains when adjusted",
    "dictionary": "compute the confounder dictionary from a detector or one of our models",
    "inspect": "say what a file of boxes or features is, check it, and draw a few images",
    "convert": "copy a feature store into another format",
    "verify": "check a feature store against its boxes",
    "export": "write a model as one file, or as a folder for Hugging Face",
    "intervene": "compare P(Y|X) with P(Y|do(X)) from labels alone",
    "compare": "fit the same linear probes to several feature stores",
    "report": "describe a run on one HTML page",
    "ablate": "train the context objectives over seeds, and compare them",
    "downstream": "train captioning and VQA models with and without the features",
}


def parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = Parser("vc-rcnn", description="VC R-CNN region features.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if name in argv[:1]:  # Only the command in use pays for its imports.
            module = importlib.import_module(f"{__name__}.{name}")
            plugins.add_argument(command)
            plugins.import_named(argv[1:])  # First, since they may add choices.
            module.add_arguments(command)
            command.set_defaults(carry_out=module.run)
    return parser.parse_args(argv)


def main(argv: Sequence[str] | None = None) -> None:
    logger = logging.getLogger("vc_rcnn_d2")
    logger.handlers = [logging.StreamHandler()]
    logger.setLevel(logging.INFO)
    try:
        with explaining_missing_packages():
            arguments = parse(sys.argv[1:] if argv is None else argv)
            arguments.carry_out(arguments)
    except Exception as error:
        if message := plain_message(error):
            sys.exit(f"error: {message}")
        raise
    except KeyboardInterrupt:
        sys.exit(130)
