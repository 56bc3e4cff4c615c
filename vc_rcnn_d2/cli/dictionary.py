"""`vc-rcnn dictionary`."""

import argparse
from pathlib import Path

from ..common.errors import InputError
from ..kernels.precision import DTYPES
from ..training.dictionary import compute_dictionary
from ..weights import load_trained
from . import datasets


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--weights", required=True, help="a Faster R-CNN FPN checkpoint, or one of ours")
    add("--config-file", metavar="YAML", help="the detector's config")
    datasets.add_arguments(parser, "train")
    add("--output", type=Path, required=True, help="the .npz to write, for MODEL.VC.DICTIONARY")
    add("--precision", choices=["auto", *DTYPES], default="auto")


def run(arguments: argparse.Namespace) -> None:
    if arguments.output.exists():
        raise InputError(f"{arguments.output} exists. Remove it, or give another --output.")
    trained = load_trained(arguments.weights, arguments.config_file)
    dataset = datasets.training_set(arguments, trained.cfg.DATASETS.TRAIN)
    compute_dictionary(trained, dataset, arguments.precision).save(arguments.output)
    print(f"Wrote {len(dataset.class_names)} classes to {arguments.output}")
