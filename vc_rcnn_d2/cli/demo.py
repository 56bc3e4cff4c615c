"""`vc-rcnn demo`."""

import argparse
from pathlib import Path

from ..analysis.demo import run_demo
from . import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--output", type=Path, default=Path("output/demo"), metavar="DIR")
    add("--scenes", type=options.positive, default=1500, help="how many to train on")
    options.add_config_values(parser)


def run(arguments: argparse.Namespace) -> None:
    options.refuse_config_keys(arguments, "OUTPUT_DIR")
    print(run_demo(arguments.output, arguments.scenes, arguments.opts))
