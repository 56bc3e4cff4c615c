"""`vc-rcnn ablate`."""

import argparse
from pathlib import Path

from ..config import load_config
from ..errors import InputError
from ..experiments.ablation import VARIANTS, Ablation
from . import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--config-file", required=True, metavar="YAML")
    options.add_dataset(parser, "train", required=True)
    options.add_dataset(parser, "val", required=True)
    add("--seeds", type=int, nargs="+", default=[0, 1, 2])
    add("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    add("--output", type=Path, required=True, metavar="DIR", help="run again to resume")
    options.add_config_values(parser)


def run(arguments: argparse.Namespace) -> None:
    if len(arguments.train_json) > 1 or len(arguments.val_json) > 1:
        raise InputError("The ablation takes one --train-json and one --val-json.")
    ablation = Ablation(
        load_config(arguments.config_file, arguments.opts),
        options.training_set(arguments),
        options.datasets(arguments, "val")[0],
        (arguments.train_json[0], arguments.val_json[0]),
        [*arguments.train_images, *arguments.val_images],
        arguments.output,
    )
    print(ablation.run(arguments.variants, arguments.seeds))
