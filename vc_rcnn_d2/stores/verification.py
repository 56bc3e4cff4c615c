"""Checking a store, ours or anyone's, against the boxes that it should describe."""

import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from ..common.errors import InputError, listing
from .combined import Joined
from .record import Failure
from .recorded import Recorded
from .store import Store
from .writing import migration


def verify(store: Store, boxes: Store, empty: list[str]) -> Iterator[Failure | None]:
    """For each image of `boxes` its fault or None, and then the faults of the store as a whole.

    The images that have no rows are added to `empty`.
    """
    joined, width = Joined(boxes, [store]), None
    for key in boxes.names:
        try:
            features = np.asarray(joined.read(key).features)
            if len(features) and features.shape[1] != (width := width or features.shape[1]):
                raise InputError(f"Its features are {features.shape[1]} wide, and others {width}.")
            empty += [] if len(features) else [key]
            if not np.isfinite(features).all():
                raise InputError("Its features are not finite.")
        except InputError as error:
            yield Failure(key, str(error))
        else:
            yield None
    yield from (Failure(key, f"It is not in {boxes}.") for key in joined.unpaired(store))
    yield from (Failure(key, "The store's job has not finished it.") for key in store.lacking)
    if isinstance(store, Recorded) and store.has_loose_files:
        yield from _altered_files(store)


def _altered_files(store: Recorded) -> Iterator[Failure]:
    """Some formats have files for their consumers that no record is read from."""
    folder = str(store.state.parent)
    for key, entry in store.entries():
        root = folder.removesuffix(next(iter(entry.files)).partition("/")[0])
        for name, (_, *written) in entry.files.items():
            path = Path(root + name)
            if not path.exists() or written not in ([], [zlib.crc32(path.read_bytes())]):
                yield Failure(key, f"{path} is not the file that was written.")


def unchecked(store: Store) -> str | None:
    """What `verify` cannot know of this store."""
    if not isinstance(store, Recorded):
        return (
            "No job of ours wrote it, so its pictures, its model and any later change to its "
            "features cannot be checked, nor its boxes unless it holds them."
        )
    old = sum(entry.rows is None for _, entry in store.entries())
    return f"{old} image(s) {migration.UNCHECKED}" if old else None


def about_empty(keys: Sequence[str]) -> str:
    images = listing([f"image {key}" for key in keys], 5)
    return (
        f"{len(keys)} image(s) have no boxes, and so no rows. Captioners and VQA models fail on "
        f"such images: give each a box, or leave it out of their data.{images}"
    )
