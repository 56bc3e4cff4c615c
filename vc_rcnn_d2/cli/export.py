"""`vc-rcnn export`."""

import argparse
from pathlib import Path

from ..common.errors import InputError
from ..weights import load_trained
from ..weights.export import export
from ..weights.onnx_graph import export_onnx
from . import datasets, models
from .parser import refuse_idle


def add_arguments(parser: argparse.ArgumentParser) -> None:
    models.add_weights(parser)
    parser.add_argument(
        "--output", type=Path, required=True, help="a new folder, or a .safetensors or .onnx file"
    )
    parser.add_argument(
        "--format", choices=["safetensors", "onnx"], help="by default, by the suffix"
    )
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
    if (arguments.format or arguments.output.suffix.lower()[1:]) == "onnx":
        refuse_idle(arguments, "labels", because="for ONNX, which holds no tables")
        export_onnx(trained, arguments.output)
    else:
        export(trained, arguments.output)
    publish = (
        f" Publish it with `hf upload YOUR/NAME {arguments.output}`." * arguments.output.is_dir()
    )
    print(f"Wrote {arguments.output}.{publish}")
