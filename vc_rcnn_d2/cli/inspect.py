"""`vc-rcnn inspect`."""

import argparse
import textwrap
from itertools import islice
from pathlib import Path

from ..common.errors import InputError, listing
from ..common.files import write_bytes
from ..data.boxes import check_boxes
from ..data.images import image_size, load_image
from ..data.screening import screen
from ..data.sources import Pictures
from ..stores import Record, Store, open_store
from ..stores.conventions import check_box_format
from ..stores.keys import scattered
from .closing import suggest

_IMAGES_CHECKED, _IMAGES_DRAWN, _CLASSES_SHOWN = 2000, 6, 20


def run(arguments: argparse.Namespace) -> None:
    if arguments.draw.suffix.lower() != ".png":
        raise InputError("--draw needs a name that ends in .png.")
    source, problems = open_store(arguments.source), []
    source.box_format = arguments.box_format
    keys = scattered(source.names)[:_IMAGES_CHECKED]
    print(f"{source} is {source.kind}, with {len(source):,} image(s).")
    pictures = None
    try:
        if arguments.images or source.pictures:
            pictures = Pictures.find(source, arguments.images)
            pictures.attach(source)
        else:
            check_box_format(source)
    except InputError as error:
        problems.append(str(error))
    records = list(source.readable(keys, with_features=False))
    has_labels = _describe(source, records, problems)
    problems += _problems(source, keys, pictures, has_labels)
    problems += [f"image {key}: Its job has not finished it." for key in source.lacking]
    where = "" if len(keys) == len(source) else f" in a sample of {len(keys):,} images"
    print(
        f"{len(problems):,} problem(s){where}:{listing(problems, 20)}"
        if problems
        else f"No problems{where}."
    )
    if pictures:
        _draw(records, pictures, arguments.draw)
    if has_labels and pictures:
        images = ["--train-images", *arguments.images] if arguments.images else []
        validation = (
            ["--val-boxes", source.path]
            if {"train", "val"} <= source.splits.keys() and not images
            else []
        )
        suggest(
            "train",
            "--config-file",
            "vc_dinov2_S.yaml",
            "--train-boxes",
            source.path,
            *images,
            *validation,
            "--output",
            "run",
        )


def _describe(source: Store, records: list[Record], problems: list[str]) -> bool:
    """Returns whether it is a source to train on."""
    if source.splits:
        print("Splits:", ", ".join(f"{name} {len(own):,}" for name, own in source.splits.items()))
    rows = [
        len(own)
        for one in records
        if (own := one.shares if one.boxes is None else one.boxes) is not None
    ]
    if rows:
        print(f"Boxes in an image: {min(rows)} to {max(rows)}, mean {sum(rows) / len(rows):.1f}")
    counted = source
    if (first := source.first()) and first.features is not None:
        print(f"Features: {first.features.shape[1]:,} wide")
        counted = source.only(one.key for one in records)  # All would take as long as a conversion.
    try:
        names = counted.class_names if any(one.labels for one in records) else []
    except InputError as error:
        problems.append(str(error))
        return False
    if names:
        counts = counted.class_counts()
        shown = ", ".join(f"{name} {count:,}" for name, count in counts.most_common(_CLASSES_SHOWN))
        text = f"{counts.total():,} boxes of {len(names):,} class(es), crowds aside: {shown}"
        print(
            textwrap.fill(
                text + ", ..." * (len(counts) > _CLASSES_SHOWN), 100, subsequent_indent="  "
            )
        )
    return bool(names) and counted is source


def _problems(
    source: Store, keys: list[str], pictures: Pictures | None, has_labels: bool
) -> list[str]:
    if (
        pictures
        and has_labels
        and any(one.boxes is not None for one in source.readable(keys, False))
    ):
        found = screen(
            source, pictures, keys, {name: at for at, name in enumerate(source.class_names)}
        )
        print(f"Training would take, of {found.summary()}")
        return list(map(str, found.left_out))
    problems = []
    for key in keys:
        try:
            record = source.read(key)
            size = (
                image_size(pictures.path(key, source.names[key]), record.size) if pictures else None
            )
            if record.boxes is not None and (size := record.size or size):
                check_boxes(record.boxes, size)
        except InputError as error:
            problems.append(f"image {key}: {error}")
    return problems


def _draw(records: list[Record], pictures: Pictures, output: Path) -> None:
    from ..analysis.boxes import contact_sheet  # matplotlib is slow to import.
    from ..common.figures import png

    def is_drawable(record: Record) -> bool:
        try:
            load_image(pictures.path(record.key, None), record.size)
        except InputError:
            return False
        return record.boxes is not None and len(record.boxes) > 0

    if shown := list(islice(filter(is_drawable, records), _IMAGES_DRAWN)):
        write_bytes(output, png(contact_sheet([(one, pictures.paths[one.key]) for one in shown])))
        print(f"Wrote {output}. If its boxes miss their objects, add --box-format.")
