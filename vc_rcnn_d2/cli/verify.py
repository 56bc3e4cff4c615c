"""`vc-rcnn verify`."""

import argparse

from tqdm import tqdm

from ..common.errors import InputError, listing
from ..stores import open_store, open_stores
from ..stores.conventions import check_box_format
from ..stores.verification import about_empty, unchecked, verify
from .closing import suggest_reading


def run(arguments: argparse.Namespace) -> None:
    store, boxes = open_store(arguments.store), open_stores(arguments.boxes, arguments.box_format)
    store.keyed_by = arguments.pair_by
    check_box_format(boxes)
    empty: list[str] = []
    checks = tqdm(
        verify(store, boxes, empty), "verifying", len(boxes.names), unit="image", disable=None
    )
    causes = dict(reversed([fault for fault in checks if fault]))
    if faults := [f"image {key}: {cause}" for key, cause in reversed(causes.items())]:
        raise InputError(
            f"{store.path} does not match its boxes in {len(faults)} image(s). Run the extraction "
            f"again for missing ones; remove altered files first.{listing(faults, 50)}"
        )
    print(f"{store.path} has a row for every box of all {len(boxes.names)} images.")
    if empty:
        print(about_empty(empty))
    if limits := unchecked(store):
        print(limits)
    suggest_reading(arguments.store)
