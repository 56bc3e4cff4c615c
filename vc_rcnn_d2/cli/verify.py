"""`vc-rcnn verify`."""

import argparse
from pathlib import Path

from tqdm import tqdm

from ..errors import InputError, listing
from ..stores import open_store, open_stores
from ..stores.verification import verify
from . import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("store", type=Path, metavar="STORE", help="features in any format")
    options.path_lists(parser)("--boxes", required=True, metavar="SOURCE")


def run(arguments: argparse.Namespace) -> None:
    store, boxes = open_store(arguments.store), open_stores(arguments.boxes)
    checks = tqdm(verify(store, boxes), "verifying", len(boxes.names), unit="image", disable=None)
    if faults := [f"image {fault.key}: {fault.cause}" for fault in checks if fault]:
        raise InputError(
            f"{store.path} does not match its boxes in {len(faults)} image(s). Run the extraction "
            f"again for missing ones, and start a new store for the rest.{listing(faults, 50)}"
        )
    print(f"{store.path} has a row for every box of all {len(boxes.names)} images.")
