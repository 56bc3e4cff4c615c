"""Arguments that several commands share."""

import argparse
import logging
from collections.abc import Sequence
from pathlib import Path

from ..data.datasets import Dataset, concatenate, load_coco, load_registered, read_image_ids
from ..errors import InputError

logger = logging.getLogger(__name__)


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def named_path(text: str) -> tuple[str, Path]:
    """NAME=PATH, or a path that is its own name."""
    name, equals, path = text.partition("=")
    return (name, Path(path)) if equals and not Path(text).exists() else (text, Path(text))


def add_config_values(parser: argparse.ArgumentParser) -> None:
    example = "config values, such as SOLVER.BASE_LR 0.001"
    parser.add_argument("opts", nargs="*", metavar="KEY VALUE", help=example)


def add_dataset(parser: argparse.ArgumentParser, split: str, required: bool = False) -> None:
    for flag, metavar, what in (
        ("json", "JSON", "COCO instances file"),
        ("images", "DIR", "folder"),
    ):
        parser.add_argument(
            f"--{split}-{flag}",
            type=Path,
            action="append",
            required=required,
            metavar=metavar,
            help=f"{what} of the {'training' if split == 'train' else 'validation'} images; "
            "may be repeated",
        )
    if split == "train":
        parser.add_argument(
            "--exclude-images",
            type=Path,
            metavar="FILE",
            help="ids to leave out, or a Karpathy split file for its val and test images",
        )


def data_files(arguments: argparse.Namespace) -> dict[str, object]:
    """The data flags that were given, so that a report on the run can find the data again."""
    flags = "train_json", "train_images", "val_json", "val_images", "exclude_images"
    return {
        flag: str(paths.resolve()) if isinstance(paths, Path) else [str(p.resolve()) for p in paths]
        for flag in flags
        if (paths := getattr(arguments, flag))
    }


def datasets(
    arguments: argparse.Namespace, split: str, registered: Sequence[str] = ()
) -> list[Dataset]:
    """The files named by the flags, or else the config's registered datasets."""
    files, folders = getattr(arguments, f"{split}_json"), getattr(arguments, f"{split}_images")
    if bool(files) != bool(folders):
        raise InputError(f"--{split}-json and --{split}-images go together.")
    if files:
        return [load_coco(file, folders) for file in files]
    return [load_registered(name) for name in registered]


def training_set(arguments: argparse.Namespace, registered: Sequence[str] = ()) -> Dataset:
    parts = datasets(arguments, "train", registered)
    if not parts:
        raise InputError("There is no training data. Give --train-json and --train-images.")
    whole = concatenate(parts)
    if arguments.exclude_images is None:
        return whole
    rest = whole.without(read_image_ids(arguments.exclude_images))
    if not any(len(image.boxes) for image in rest.images):
        raise InputError(f"{arguments.exclude_images} excludes every box of {whole.name}.")
    left_out = len(whole.images) - len(rest.images)
    level = logging.INFO if left_out else logging.WARNING
    logger.log(
        level, f"{arguments.exclude_images} excludes {left_out} of {len(whole.images)} images."
    )
    return rest
