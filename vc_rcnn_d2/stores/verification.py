"""Checking a store, ours or anyone's, against the boxes that it should describe."""

from collections.abc import Iterator

import numpy as np

from ..errors import InputError
from .combined import Joined, key_finder
from .journal import Journal, checksum
from .output import find_state_folder
from .record import Failure, Store


def verify(store: Store, boxes: Store) -> Iterator[Failure | None]:
    """For each image of `boxes` its fault or None, then the images that only the store has."""
    state = find_state_folder(store.path)
    used = {entry.key: entry.boxes for entry in Journal(state)} if state else {}
    joined, width = Joined(boxes, [store]), None
    for key in boxes.names:
        try:
            record = joined.read(key)
            features = np.asarray(record.features)
            if len(features) and features.shape[1] != (width := width or features.shape[1]):
                raise InputError(f"Its features are {features.shape[1]} wide, and others {width}.")
            if not np.isfinite(features).all():
                raise InputError("Its features are not finite.")
            # A store that keeps its boxes has been compared already, with a tolerance.
            if used.get(key) not in (None, checksum(record.boxes)) and not _has_boxes(store):
                raise InputError("Its features were extracted for other boxes.")
        except InputError as error:
            yield Failure(key, str(error))
        else:
            yield None
    expected = set(map(key_finder(boxes, store), boxes.names))
    for key in store.names:
        if key not in expected:
            yield Failure(key, f"It is not in {boxes.path}.")


def _has_boxes(store: Store) -> bool:
    first = store.first(with_features=False)
    return first is not None and first.boxes is not None
