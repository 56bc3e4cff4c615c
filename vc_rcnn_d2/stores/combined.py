"""Stores made of stores: one after another, or side by side."""

from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from pathlib import Path

import numpy as np

from ..errors import InputError, listing
from .keys import bare_stem, key_of_name, trailing_number
from .record import Record, Store

# Allows for boxes that went through a JSON file as x, y, width and height to two decimals.
_SAME_BOX_PIXELS = 0.02


class Concatenated(Store):
    def __init__(self, stores: Sequence[Store]) -> None:
        super().__init__(Path(" + ".join(str(store.path) for store in stores)))
        self._stores = stores
        for store in stores:
            for key, name in store.names.items():
                self._add(key, name)

    def load(self, key: str, with_features: bool) -> Record:
        return next(one for one in self._stores if key in one.names).read(key, with_features)

    def files(self) -> Iterable[Path | str]:
        return chain.from_iterable(store.files() for store in self._stores)


class Joined(Store):
    """The images of `primary`, with the features of `feature_stores` side by side, in order.

    Boxes and sizes come from the first store that has them, `details` included, and all the stores
    must agree on the row count and the boxes.
    """

    def __init__(
        self, primary: Store, feature_stores: Sequence[Store] = (), details: Sequence[Store] = ()
    ) -> None:
        super().__init__(primary.path)
        self.names = primary.names
        self._feature_stores = feature_stores
        self._key_in = {
            store: key_finder(primary, store) for store in (primary, *feature_stores, *details)
        }

    def load(self, key: str, with_features: bool) -> Record:
        parts = {}
        for store, key_in in self._key_in.items():
            if (own := key_in(key)) not in store.names:
                raise InputError(f"{store.path} has no image {key}.")
            parts[store] = store.read(own, with_features and store in self._feature_stores)
        _check_agreement(key, parts)

        joined = Record(key)
        for part in reversed(parts.values()):
            joined.boxes = joined.boxes if part.boxes is None else part.boxes
            joined.size = part.size or joined.size
            joined.image_name = part.image_name or joined.image_name
            joined.extras |= part.extras
        if with_features and self._feature_stores:
            columns = []
            for store in self._feature_stores:
                if (features := parts[store].features) is None:
                    raise InputError(f"{store} holds no features for image {key}, only boxes.")
                columns.append(features)
            joined.features = np.hstack(columns)
        return joined

    def files(self) -> Iterable[Path | str]:
        return chain.from_iterable(store.files() for store in self._key_in)


def key_finder(primary: Store, other: Store) -> Callable[[str], str]:
    """How `other` spells the keys of `primary`: alike, as bare numbers, or by the image's name.

    One rule serves for all images, so that one image's id is never taken for another's name.
    """

    def by_number(key: str) -> str:
        number = trailing_number(key)
        return key if number is None else str(number)

    def by_name(key: str) -> str:
        return key_of_name(bare_stem(primary.names[key] or key))

    def matches(rule: Callable[[str], str]) -> int:
        found = [own for own in map(rule, primary.names) if own in other.names]
        return len(found) if len(set(found)) == len(found) else 0

    if primary.names.keys() <= other.names.keys():
        return str
    rules: list[Callable[[str], str]] = [str, by_name, by_number]
    best = max(rules, key=matches)
    if not matches(best):
        theirs = listing(list(other.names)[:3])
        raise InputError(f"{primary.path} and {other.path} share no image. The latter has:{theirs}")
    return best


def _check_agreement(key: str, parts: dict[Store, Record]) -> None:
    counts = {
        store: len(rows)
        for store, part in parts.items()
        for rows in (part.boxes, part.features)
        if rows is not None
    }
    remedy = "Take the boxes from the same files as the features."
    if len(set(counts.values())) > 1:
        sides = " and ".join(f"{count} in {store.path}" for store, count in counts.items())
        raise InputError(f"The row counts of image {key} differ: {sides}. {remedy}")
    boxed = [(store, part.boxes) for store, part in parts.items() if part.boxes is not None]
    for store, boxes in boxed[1:]:
        if (differs := np.abs(boxes - boxed[0][1]).max(1, initial=0) > _SAME_BOX_PIXELS).any():
            raise InputError(
                f"Box {differs.argmax()} of image {key} differs between {boxed[0][0].path} and "
                f"{store.path}. {remedy}"
            )
