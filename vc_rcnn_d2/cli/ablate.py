"""`vc-rcnn ablate`."""

import argparse
from pathlib import Path

from ..analysis.ablation import PAPERS_VARIANTS, VARIANTS, Ablation
from ..common.errors import InputError
from ..config import load_config
from . import datasets, options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--config-file", required=True, metavar="YAML")
    datasets.add_arguments(parser, "train", required=True)
    datasets.add_arguments(parser, "val", required=True)
    options.add_seeds(parser)
    add(
        "--variants",
        nargs="+",
        choices=VARIANTS,
        default=PAPERS_VARIANTS,
        help="by default the paper's four",
    )
    datasets.add_labels(parser)
    add("--output", type=Path, required=True, metavar="DIR", help="run again to resume")
    options.add_config_values(parser)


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
