"""`vc-rcnn export`."""

import argparse

from ..common.errors import InputError
from ..weights import SHIPPED, load_trained
from ..weights.export import export
from ..weights.onnx_graph import export_onnx
from . import datasets
from .closing import suggest
from .parser import refuse_idle


def run(arguments: argparse.Namespace) -> None:
    trained = load_trained(arguments.weights or SHIPPED)
    assert trained.description is not None
    if arguments.exclude_images and not arguments.labels:
        raise InputError("--exclude-images would be ignored without --labels. Leave it out.")
    trained.tables = (
        datasets.tables(arguments, trained.description.class_names, []) or trained.tables
    )
    if (arguments.format or arguments.output.suffix.lower()[1:]) == "onnx":
        refuse_idle(arguments, "labels", because="for ONNX, which holds no tables")
        export_onnx(trained, arguments.output)
        print(f"Wrote {arguments.output}. examples/onnx_features.py shows how to run it.")
        return
    export(trained, arguments.output)
    publish = f" Publish it with `hf upload YOUR/NAME {arguments.output}`."
    print(f"Wrote {arguments.output}.{publish if arguments.output.is_dir() else ''}")
    suggest("extract", "--weights", arguments.output, "--images", "PHOTOS", "--output", "features")
