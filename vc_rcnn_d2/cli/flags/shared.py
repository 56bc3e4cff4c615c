"""The list of commands, and the flags that several of them have. One idea has one flag."""

import argparse
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from ...common.choices import DEFAULT_DETECTOR, FLOATING
from ...stores import FORMATS
from ...stores.pairing import PAIRINGS
from ...stores.record import BOX_FORMATS

Flags = argparse._ActionsContainer  # A parser, or a group within one
Declare = Callable[[argparse.ArgumentParser], None]


class Command(NamedTuple):
    summary: str
    example: str
    declare: Declare


COMMANDS: dict[str, Command] = {}


def command(summary: str, example: str = "") -> Callable[[Declare], Declare]:
    """Decorates a function that adds a command's flags, and has its name, as does its module."""

    def register(declare: Declare) -> Declare:
        name = declare.__name__
        COMMANDS[name] = Command(summary, f"vc-rcnn {name} {example}".strip(), declare)
        return declare

    return register


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def paths(flags: Flags) -> Callable[..., object]:
    """`add_argument` for several paths."""
    return partial(flags.add_argument, type=Path, nargs="+")


def add_images(flags: Flags, purpose: str = "the pictures", required: bool = False) -> None:
    about = f"folders of {purpose}, searched with their subfolders"
    paths(flags)("--images", default=[], required=required, metavar="DIR", help=about)


def add_weights(flags: Flags, default: str = "the shipped model", required: bool = False) -> None:
    about = "a run's folder, a checkpoint, an export or a Hugging Face name"
    flags.add_argument(
        "--weights", required=required, help=about + f" (default: {default})" * (not required)
    )


def add_recipe(flags: Flags) -> None:
    about = "a YAML file, or a name from `vc-rcnn recipes`"
    flags.add_argument("--config-file", required=True, metavar="YAML", help=about)


def add_config_values(flags: Flags) -> None:
    about = "config values, such as SOLVER.BASE_LR 0.001 or SOLVER.EPOCHS=20"
    flags.add_argument("opts", nargs="*", metavar="KEY VALUE", help=about)


def add_precision(flags: Flags, choices: Sequence[str] = FLOATING) -> None:
    about = "auto is bf16 where the device has it, and otherwise fp32"
    flags.add_argument("--precision", choices=["auto", *choices], default="auto", help=about)


def add_processes(flags: Flags) -> None:
    about = "processes on this machine, one for each GPU; CPUs may have several too"
    flags.add_argument("--num-gpus", type=positive, default=1, metavar="N", help=about)


def add_detector(flags: Flags, choice: Flags) -> None:
    """`choice` holds the other ways of getting boxes."""
    about = "a Hugging Face detector, or a Detectron2 detector's weights"
    choice.add_argument("--detector", default=DEFAULT_DETECTOR, help=about)
    flags.add_argument(
        "--detector-config", type=Path, metavar="YAML", help="a Detectron2 detector's config"
    )


def add_store_output(flags: Flags) -> None:
    where = "a folder, a prefix or a file, as the format needs; run again to resume"
    flags.add_argument(
        "--output", type=lambda text: Path(text).absolute(), required=True, help=where
    )
    about = f"{', '.join(FORMATS)} (default: that of the output's suffix, or else npy)"
    flags.add_argument("--format", choices=FORMATS, metavar="FORMAT", help=about)


def add_box_format(flags: Flags) -> None:
    meanings = "; ".join(f"{name}: {meaning}" for name, meaning in BOX_FORMATS.items())
    about = f"how the boxes are written, if not as their format has it ({meanings})"
    flags.add_argument("--box-format", choices=BOX_FORMATS, help=about)


def add_pair_by(flags: Flags) -> None:
    about = "what a store's keys are, where both ids and pictures' names would fit"
    flags.add_argument("--pair-by", choices=PAIRINGS, help=about)


def add_max_classes(flags: Flags) -> None:
    about = "keep only the N most frequent classes, for an open vocabulary such as Visual Genome's"
    flags.add_argument("--max-classes", type=positive, metavar="N", help=about)


def add_seeds(flags: Flags) -> None:
    flags.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2], help="one run for each")


def add_boxes_of(flags: Flags, split: str, about: str, **options: Any) -> None:
    names = f"--{split}-boxes", f"--{split}-json"
    flags.add_argument(
        *names, dest=f"{split}_json", type=Path, metavar="SOURCE", help=about, **options
    )


def add_split(flags: Flags, split: str, required: bool = False) -> None:
    """Labelled images, for "train" or "val"."""
    what = "training" if split == "train" else "validation"
    add_boxes_of(
        flags, split, f"labelled {what} boxes, in any format", nargs="+", required=required
    )
    about = (
        "their pictures: a folder for each source or one for all. YOLO and VOC folders need none"
    )
    paths(flags)(f"--{split}-images", metavar="DIR", help=about)
    if split == "train":
        add_exclusions(flags)
        add_box_format(flags)
        add_max_classes(flags)
        about = "train on crowd boxes too, where iscrowd only marks a mask's encoding"
        flags.add_argument("--keep-crowds", action="store_true", default=None, help=about)


def add_exclusions(flags: Flags) -> None:
    about = "lists of ids to leave out, or a Karpathy split file for its val and test images"
    paths(flags)("--exclude-images", metavar="FILE", help=about)


def add_labels(flags: Flags, purpose: str = "to estimate P(Y|X) and P(Y|do(X)) from") -> None:
    about = f"labels {purpose}; they need no boxes or pictures"
    flags.add_argument("--labels", type=Path, metavar="SOURCE", help=about)
