"""`vc-rcnn export`."""

import argparse
from pathlib import Path

from ..common.errors import InputError
from ..weights import load_trained
from ..weights.export import export
from . import datasets


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--weights", required=True, help="our checkpoint, or the authors'")
    parser.add_argument("--output", type=Path, required=True, metavar="DIR", help="a new folder")
    datasets.add_labels(parser)
    datasets.add_exclusions(parser)


def run(arguments: argparse.Namespace) -> None:
    trained = load_trained(arguments.weights)
    assert trained.description is not None
    if arguments.exclude_images and not arguments.labels:
        raise InputError("--exclude-images would be ignored without --labels. Leave it out.")
    trained.tables = (
        datasets.tables(arguments, trained.description.class_names, []) or trained.tables
    )
    export(trained, arguments.output)
    print(f"Wrote {arguments.output}. Publish it with `hf upload YOUR/NAME {arguments.output}`.")
