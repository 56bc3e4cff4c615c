"""`vc-rcnn ablate`."""

import argparse

from ..analysis.ablation import Ablation
from ..common.errors import InputError
from ..config import load_config
from . import datasets, options
from .closing import suggest


def run(arguments: argparse.Namespace) -> None:
    if len(arguments.train_json) > 1 or len(arguments.val_json) > 1:
        raise InputError("The ablation takes one --train-boxes and one --val-boxes.")
    options.refuse_config_keys(
        arguments, "SEED", "OUTPUT_DIR", "MODEL.VC.CONTEXT", "MODEL.VC.NCC.ENABLED"
    )
    (training_source,), (validation_source,) = (
        datasets.sources(arguments, split) for split in ("train", "val")
    )
    whole, validation = datasets.screened(arguments, [training_source, validation_source])
    training = (
        datasets.training_set(arguments)
        if arguments.exclude_images or arguments.max_classes
        else whole
    )
    names = training.class_names
    ablation = Ablation(
        load_config(arguments.config_file, arguments.opts),
        training,
        validation.in_classes(names),
        (training_source[0], validation_source[0]),
        whole.in_classes(names),
        arguments.output,
        datasets.tables(arguments, names, [validation]),
    )
    print(ablation.run(arguments.variants, options.seeds(arguments)))
    print(f"Wrote a run and its features for each variant and seed to {arguments.output}")
    suggest(
        "report",
        arguments.output / f"{arguments.variants[0]}-seed{arguments.seeds[0]}",
        "--train-boxes",
        *arguments.train_json,
        *(["--train-images", *arguments.train_images] if arguments.train_images else []),
    )
