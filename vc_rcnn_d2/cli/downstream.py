"""`vc-rcnn downstream`."""

import argparse
from dataclasses import replace
from itertools import islice
from pathlib import Path

from ..data.images import load_image
from ..data.matching import ImageFolders
from ..downstream.comparison import SETTINGS, Comparison, stores_needed
from ..downstream.pictures import attention_figure
from ..downstream.presets import PRESETS, Preset
from ..downstream.task import Task
from ..downstream.vqa import Answering, read_questions
from ..errors import InputError
from ..files import atomic
from ..report.figures import png
from ..runtime import reuse_freed_memory
from ..stores import Joined, open_store, open_stores

_STORES = {
    "obj": "base features",
    "vc": "VC features",
    "det": "+Det features",
    "cor": "+Cor features",
}
_PICTURES = 6


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", choices=PRESETS["small"], help="aoanet-dagger is AoANet without its encoder")
    for name, what in _STORES.items():
        add(f"--{name}", type=Path, required=name == "obj", metavar="STORE", help=what)
    texts = "COCO captions or a Karpathy split; or VQA questions and annotations"
    add("--train", type=Path, nargs="+", required=True, metavar="JSON", help=texts)
    add(
        "--test",
        type=Path,
        nargs="+",
        required=True,
        metavar="JSON",
        help="the same, to evaluate on",
    )
    add("--karpathy-split", choices=["val", "test"], default="test")
    add("--output", type=Path, required=True, metavar="DIR", help="run again to resume")
    add("--preset", choices=PRESETS, default="published")
    add("--set", nargs="+", default=[], metavar="FIELD=VALUE", help="change the preset: epochs=5")
    add("--settings", nargs="+", choices=SETTINGS, help="by default, all that the stores allow")
    add("--seeds", type=int, nargs="+", default=[0, 1, 2])
    add("--images", type=Path, nargs="+", metavar="DIR", help="draw attention pictures from these")
    add(
        "--boxes",
        type=Path,
        nargs="+",
        metavar="SOURCE",
        help="for the pictures, if --obj has none",
    )


def run(arguments: argparse.Namespace) -> None:
    stores = {name: open_store(path) for name in _STORES if (path := getattr(arguments, name))}
    possible = [setting for setting in SETTINGS if stores_needed(setting) <= stores.keys()]
    settings = arguments.settings or possible
    for setting in settings:
        if setting not in possible:
            raise InputError(
                f"The setting {setting} needs --{min(stores_needed(setting) - stores.keys())}."
            )
    reuse_freed_memory()
    comparison = Comparison(_task(arguments), arguments.model, stores, arguments.output)
    print(comparison.run(settings, arguments.seeds))
    if arguments.images:
        _draw(comparison, arguments, [setting for setting in ("obj", "vc") if setting in possible])


def _preset(arguments: argparse.Namespace) -> Preset:
    preset = PRESETS[arguments.preset][arguments.model]
    for change in arguments.set:
        field, _, value = change.partition("=")
        try:
            preset = replace(preset, **{field: type(getattr(preset, field))(value)})
        except (AttributeError, ValueError) as error:
            raise InputError(f"--set {change} does not fit {preset}.") from error
    return preset


def _task(arguments: argparse.Namespace) -> Task:
    if arguments.model in ("updown-vqa", "mcan"):
        return Answering(
            read_questions(arguments.train), read_questions(arguments.test), _preset(arguments)
        )

    from ..downstream.captioning import Captioning, read_captions  # Needs an optional package.

    training = read_captions(arguments.train, ["train", "restval"])
    return Captioning(
        training, read_captions(arguments.test, [arguments.karpathy_split]), _preset(arguments)
    )


def _draw(comparison: Comparison, arguments: argparse.Namespace, settings: list[str]) -> None:
    base = comparison.stores["obj"]
    source = Joined(base, [base], [open_stores(arguments.boxes)] if arguments.boxes else [])
    readable = source.readable(comparison.task.test)
    records = list(
        islice((one for one in readable if one.boxes is not None and len(one.boxes) > 1), _PICTURES)
    )
    if not records:
        raise InputError(f"Pictures need the boxes of {base}. Give --boxes.")
    paths = ImageFolders(arguments.images).match({one.key: one.image_name for one in records}, base)
    records = [record for record in records if record.key in paths]
    keys = [record.key for record in records]
    rows = {
        SETTINGS[one][0]: comparison.attention(one, arguments.seeds[0], keys) for one in settings
    }
    folder = arguments.output / arguments.model
    for place, record in enumerate(records):
        image = load_image(paths[record.key], record.size)
        figure = attention_figure(image, record, {title: row[place] for title, row in rows.items()})
        with atomic(folder / f"attention-{place + 1}.png") as scratch:
            scratch.write_bytes(png(figure))
    print(f"Attention pictures are in {folder}")
