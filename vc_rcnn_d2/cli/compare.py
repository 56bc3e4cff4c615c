"""`vc-rcnn compare`."""

import argparse
from pathlib import Path

import numpy as np

from ..analysis.probes import BASELINE, Labels, Scores, compare
from ..common.errors import InputError
from ..common.intervals import bootstrap_interval, table
from ..stores import Store, open_labelled, open_stores
from ..stores.conventions import check_box_format
from .closing import suggest


def run(arguments: argparse.Namespace) -> None:
    stores = {
        name: open_stores([path], keyed_by=arguments.pair_by) for name, path in arguments.stores
    }
    if len(stores) < len(arguments.stores) or BASELINE in stores:
        raise InputError("Give each store a name of its own.")
    boxes = _boxes(arguments.train_json, arguments, "train" if arguments.val_json else None)
    names, others = boxes.commonest_classes(arguments.max_classes), bool(arguments.max_classes)
    training = Labels.of(boxes, names, others)
    if arguments.val_json is None:
        training, test = training.split(0.3, "test")
    else:
        test = Labels.of(_boxes(arguments.val_json, arguments, "val"), names, others)
        if shared := training.by_image.keys() & test.by_image.keys():
            raise InputError(f"Image {min(shared)} is in both files. Give disjoint ones, or one.")

    scores = compare(stores, training, test, arguments.resamples)
    print(_table(scores), _shift_table(scores), sep="\n\n")
    print(f"\nPer cent, with 95% intervals from resampling the {len(test.by_image)} test images.")
    base, *ours = (path for _, path in arguments.stores)
    given = "--obj", base, *(["--vc", ours[0]] if ours else [])
    rest = "--train TRAIN_CAPTIONS --test TEST_CAPTIONS --preset small --output scores"
    suggest("downstream", "updown-captioner", *given, *rest.split())


def _boxes(path: Path, arguments: argparse.Namespace, split: str | None) -> Store:
    boxes = open_labelled(path, arguments.box_format, split)
    check_box_format(boxes)
    return boxes


def _table(scores: dict[str, Scores]) -> str:
    base_name, base = next(iter(scores.items()))
    rows = []
    for name, own in scores.items():
        row = {"": name}
        for title, ours, theirs in zip(("own class top-1", "context mAP"), own, base, strict=False):
            given = name == BASELINE and "own" in title
            row[title] = "" if given else bootstrap_interval(ours)
            difference = "" if given or own is base else bootstrap_interval(ours - theirs, "+")
            row[f"{title.split()[-1]} over {base_name}"] = difference
        rows.append(row)
    return table(rows)


def _shift_table(scores: dict[str, Scores]) -> str:
    base_name, base = next(iter(scores.items()))
    if np.isnan(base.alone[0]):
        return "No class has test boxes both with and without its usual companions."
    rows = [
        {
            "": name,
            "top-1 with companions": bootstrap_interval(own.accompanied),
            "without": bootstrap_interval(own.alone),
            "gap": bootstrap_interval(gap := own.accompanied - own.alone, "+"),
            f"gap over {base_name}": ""
            if own is base
            else bootstrap_interval(gap - base.accompanied + base.alone, "+"),
        }
        for name, own in scores.items()
        if name != BASELINE
    ]
    return table(rows)
