"""The flags that name labelled images."""

import argparse
import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ..common.errors import InputError
from ..confounders.tables import Tables
from ..data.datasets import Dataset, concatenate, load_dataset, load_registered
from ..data.exclusion import without_listed
from ..training.tables import tables_from
from . import options
from .parser import refuse_idle

logger = logging.getLogger(__name__)

_SPLITS = {"train": "training", "val": "validation"}


def add_arguments(parser: argparse.ArgumentParser, split: str, required: bool = False) -> None:
    add = partial(parser.add_argument, type=Path, action="append", required=required)
    what = f"of the {_SPLITS[split]} images; may be repeated"
    add(
        f"--{split}-boxes",
        f"--{split}-json",
        dest=f"{split}_json",
        metavar="SOURCE",
        help=f"labelled boxes {what}",
    )
    add(f"--{split}-images", metavar="DIR", help=f"folder {what}")
    if split == "train":
        add_exclusions(parser)
        options.add_box_format(parser)


def add_exclusions(parser: argparse.ArgumentParser) -> None:
    ids = "ids to leave out, or a Karpathy split file for its val and test images; may be repeated"
    parser.add_argument("--exclude-images", type=Path, action="append", metavar="FILE", help=ids)


def add_labels(parser: argparse.ArgumentParser) -> None:
    about = "estimate P(Y|X) and P(Y|do(X)) from these labels, which need no boxes or pictures"
    parser.add_argument("--labels", type=Path, metavar="SOURCE", help=about)


def tables(
    arguments: argparse.Namespace, class_names: list[str], validation: Sequence[Dataset]
) -> Tables | None:
    if arguments.labels is None:
        return None
    return tables_from(arguments.labels, class_names, validation, arguments.exclude_images or ())


def data_files(arguments: argparse.Namespace) -> dict[str, object]:
    """The data flags that were given, so that a report on the run can find the data again."""
    flags = "train_json", "train_images", "val_json", "val_images", "exclude_images"
    files = {flag: [str(p.resolve()) for p in getattr(arguments, flag) or ()] for flag in flags}
    given = files | {"box_format": arguments.box_format}
    return {flag: value for flag, value in given.items() if value}


def use_data_files(arguments: argparse.Namespace, recorded: dict[str, Any]) -> None:
    """Fill in the flags that were not given from what `data_files` recorded."""
    for flag, value in recorded.items():
        if getattr(arguments, flag) is None:
            paths = [Path(path) for path in ([value] if isinstance(value, str) else value)]
            setattr(arguments, flag, value if flag == "box_format" else paths)


def load(
    arguments: argparse.Namespace, split: str, registered: Sequence[str] = ()
) -> list[Dataset]:
    """The files named by the flags, or else the config's registered datasets."""
    files, folders = getattr(arguments, f"{split}_json"), getattr(arguments, f"{split}_images")
    if bool(files) != bool(folders):
        raise InputError(f"--{split}-boxes and --{split}-images go together.")
    if not files:
        if not (arguments.train_json or getattr(arguments, "val_json", None)):
            refuse_idle(arguments, "box_format", because="for registered datasets")
        return [load_registered(name) for name in registered]
    if len(files) == len(folders):
        own_folders = [[folder] for folder in folders]
    elif 1 in (len(files), len(folders)):
        own_folders = [folders] * len(files)
    else:
        raise InputError(f"Give each --{split}-boxes its own --{split}-images, or one for all.")
    return [
        load_dataset(*pair, arguments.box_format) for pair in zip(files, own_folders, strict=True)
    ]


def training_set(arguments: argparse.Namespace, registered: Sequence[str] = ()) -> Dataset:
    parts = load(arguments, "train", registered)
    if not parts:
        raise InputError("There is no training data. Give --train-boxes and --train-images.")
    return without_excluded(concatenate(parts), arguments)


def without_excluded(dataset: Dataset, arguments: argparse.Namespace) -> Dataset:
    rest = dataset
    for path in arguments.exclude_images or ():
        # Each list is read against the whole set, which decides whether an entry is an id.
        kept = {id(image) for image in without_listed(dataset, path).images}
        rest = replace(rest, images=[image for image in rest.images if id(image) in kept])
        if not any(len(image.boxes) for image in rest.images):
            raise InputError(f"{path} excludes every box of {dataset.name}.")
        left_out = len(dataset.images) - len(kept)
        message = f"{path} excludes {left_out} of {len(dataset.images)} images."
        logger.log(logging.INFO if left_out else logging.WARNING, message)
    return rest
