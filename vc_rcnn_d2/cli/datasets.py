"""Loading the labelled images that the flags name."""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..common.errors import InputError
from ..confounders.tables import Tables
from ..data.catalog import Registered
from ..data.datasets import Dataset, concatenate, dataset_of
from ..data.exclusion import Exclusions
from ..data.sources import Pictures
from ..stores import Store, open_labelled
from ..training.tables import tables_from
from .parser import refuse_idle

_SETTINGS = ("box_format", "max_classes", "keep_crowds")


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
    given = files | {flag: getattr(arguments, flag) for flag in _SETTINGS}
    return {flag: value for flag, value in given.items() if value}


def use_data_files(arguments: argparse.Namespace, recorded: dict[str, Any]) -> None:
    """Fill in the flags that were not given from what `data_files` recorded."""
    for flag, value in recorded.items():
        if getattr(arguments, flag) is None:
            if flag not in _SETTINGS:
                value = [Path(path) for path in ([value] if isinstance(value, str) else value)]
            setattr(arguments, flag, value)


def sources(
    arguments: argparse.Namespace, split: str, registered: Sequence[str] = ()
) -> list[tuple[Store, Pictures]]:
    """The files named by the flags, or else the config's registered datasets."""
    files, folders = (
        getattr(arguments, f"{split}_json"),
        getattr(arguments, f"{split}_images") or [],
    )
    if not files:
        if folders:
            raise InputError(f"--{split}-boxes and --{split}-images go together.")
        if not (arguments.train_json or getattr(arguments, "val_json", None)):
            refuse_idle(arguments, "box_format", because="for registered datasets")
        return [(source, source.found) for source in map(Registered, registered)]
    if len(files) == len(folders):
        own_folders = [[folder] for folder in folders]
    elif len(files) == 1 or len(folders) <= 1:
        own_folders = [folders] * len(files)
    else:
        raise InputError(f"Give each --{split}-boxes its own --{split}-images, or one for all.")
    opened = [open_labelled(file, arguments.box_format, split) for file in files]
    if not (folders or all(source.pictures for source in opened)):
        raise InputError(f"--{split}-boxes and --{split}-images go together.")
    return [
        (source, Pictures.of(source, own)) for source, own in zip(opened, own_folders, strict=True)
    ]


def screened(
    arguments: argparse.Namespace, found: Sequence[tuple[Store, Pictures]], exclude: bool = False
) -> list[Dataset]:
    lists = (exclude and arguments.exclude_images) or ()
    exclusions = Exclusions(lists, [source for source, _ in found])
    parts = [dataset_of(*pair, exclusions, bool(arguments.keep_crowds)) for pair in found]
    return [replace(part, has_open_vocabulary=bool(arguments.max_classes)) for part in parts]


def validation_sets(arguments: argparse.Namespace, registered: Sequence[str] = ()) -> list[Dataset]:
    return screened(arguments, sources(arguments, "val", registered))


def training_set(arguments: argparse.Namespace, registered: Sequence[str] = ()) -> Dataset:
    if not (found := sources(arguments, "train", registered)):
        raise InputError("There is no training data. Give --train-boxes and --train-images.")
    whole = concatenate(screened(arguments, found, exclude=True))
    return whole.in_commonest_classes(arguments.max_classes) if arguments.max_classes else whole
