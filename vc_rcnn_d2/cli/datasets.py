"""The flags that name labelled images."""

import argparse
import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from ..data.datasets import Dataset, concatenate, load_coco, load_registered
from ..data.exclusion import without_listed
from ..errors import InputError

logger = logging.getLogger(__name__)

_SPLITS = {"train": "training", "val": "validation"}


def add_arguments(parser: argparse.ArgumentParser, split: str, required: bool = False) -> None:
    add = partial(parser.add_argument, type=Path, action="append", required=required)
    what = f"of the {_SPLITS[split]} images; may be repeated"
    add(f"--{split}-json", metavar="JSON", help=f"COCO instances file {what}")
    add(f"--{split}-images", metavar="DIR", help=f"folder {what}")
    if split == "train":
        ids = "ids to leave out, or a Karpathy split file for its val and test images"
        parser.add_argument("--exclude-images", type=Path, metavar="FILE", help=ids)


def data_files(arguments: argparse.Namespace) -> dict[str, object]:
    """The data flags that were given, so that a report on the run can find the data again."""
    flags = "train_json", "train_images", "val_json", "val_images", "exclude_images"
    return {
        flag: str(paths.resolve()) if isinstance(paths, Path) else [str(p.resolve()) for p in paths]
        for flag in flags
        if (paths := getattr(arguments, flag))
    }


def load(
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
    parts = load(arguments, "train", registered)
    if not parts:
        raise InputError("There is no training data. Give --train-json and --train-images.")
    whole = concatenate(parts)
    if arguments.exclude_images is None:
        return whole
    rest = without_listed(whole, arguments.exclude_images)
    if not any(len(image.boxes) for image in rest.images):
        raise InputError(f"{arguments.exclude_images} excludes every box of {whole.name}.")
    left_out = len(whole.images) - len(rest.images)
    message = f"{arguments.exclude_images} excludes {left_out} of {len(whole.images)} images."
    logger.log(logging.INFO if left_out else logging.WARNING, message)
    return rest
