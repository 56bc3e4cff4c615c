"""`vc-rcnn export`."""

import argparse
from pathlib import Path

from ..weights import load_trained
from ..weights.export import export


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--weights", required=True, help="our checkpoint, or the authors'")
    parser.add_argument("--output", type=Path, required=True, metavar="DIR", help="a new folder")


def run(arguments: argparse.Namespace) -> None:
    export(load_trained(arguments.weights), arguments.output)
    print(f"Wrote {arguments.output}. Publish it with `hf upload YOUR/NAME {arguments.output}`.")
