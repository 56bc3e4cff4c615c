"""`vc-rcnn dictionary`."""

import argparse

from ..common.errors import InputError
from ..training.dictionary import compute_dictionary
from ..weights import load_trained
from . import datasets
from .closing import suggest


def run(arguments: argparse.Namespace) -> None:
    if arguments.output.exists():
        raise InputError(f"{arguments.output} exists. Remove it, or give another --output.")
    trained = load_trained(arguments.weights, arguments.config_file)
    dataset = datasets.training_set(arguments, trained.cfg.DATASETS.TRAIN)
    compute_dictionary(trained, dataset, arguments.precision).save(arguments.output)
    print(f"Wrote {len(dataset.class_names)} classes to {arguments.output}")
    suggest("train", "--config-file", "RECIPE", "MODEL.VC.DICTIONARY", arguments.output)
