"""Stores made of stores: one after another, or side by side."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np

from ..common.errors import InputError
from .pairing import pair_keys
from .provenance import Provenance, check_same, checksum
from .record import Record
from .store import Store
from .writing.state import STATE


class Concatenated(Store):
    def __init__(self, stores: Sequence[Store]) -> None:
        super().__init__(Path(" + ".join(map(str, stores))))
        self._stores = stores
        check_same(
            {str(store): Provenance(model=store.model) for store in stores},
            "Give stores of one model. If one is of format version 1, rerun its command first.",
        )
        self.model = stores[0].model if all(store.model for store in stores) else None
        for store in stores:
            for key, name in store.names.items():
                self._add(key, name)

    def load(self, key: str, with_features: bool) -> Record:
        return next(one for one in self._stores if key in one.names).read(key, with_features)

    def parts(self) -> Sequence[Store]:
        return self._stores

    def files(self) -> Iterable[Path | str]:
        return chain.from_iterable(store.files() for store in self._stores)


class Joined(Store):
    """The images of `primary`, with the features of `feature_stores` side by side, in order.

    Boxes and sizes come from the first store that has them, `details` included. Every command
    pairs rows through this class, which refuses those that were made from different things.
    """

    def __init__(
        self, primary: Store, feature_stores: Sequence[Store] = (), details: Sequence[Store] = ()
    ) -> None:
        super().__init__(primary.path)
        self.names = primary.names
        self._feature_stores = feature_stores
        if any(store.model for store in feature_stores):
            self.model = "+".join(store.model or "unknown" for store in feature_stores)
        self._key_in = {
            store: pair_keys(primary, store, partial(_fits, primary, store))
            for store in (primary, *feature_stores, *details)
        }

    def load(self, key: str, with_features: bool) -> Record:
        parts = self.read_each(key, with_features)
        joined = Record(key)
        for part in reversed(parts.values()):
            joined.boxes = joined.boxes if part.boxes is None else part.boxes
            joined.shares = joined.shares if part.shares is None else part.shares
            joined.size = part.size or joined.size
            joined.image_name = part.image_name or joined.image_name
            joined.extras |= part.extras
            if part.labels is not None:
                joined.labels, joined.crowd = part.labels, part.crowd
            joined.made_from = part.made_from.of_regions().filled_from(joined.made_from)
        if with_features and self._feature_stores:
            joined.features = np.hstack(
                [_features(parts[one], one) for one in self._feature_stores]
            )
        return joined

    def read_each(self, key: str, with_features: bool = True) -> dict[Store, Record]:
        """Each store's own record of the image, checked against the others."""
        parts = {}
        for store, key_in in self._key_in.items():
            if (own := key_in(key)) not in store.names:
                raise InputError(f"{store} has no image {key}.")
            parts[store] = store.read(own, with_features and store in self._feature_stores)
            _check_unaltered(parts[store], store)
        for part in parts.values():
            if part.boxes is None and part.shares is not None:
                frames = (other.provenance.frame for other in parts.values())
                if frame := next(filter(None, frames), None):
                    part.measure(frame)
        if len(parts) > 1:
            _check_agreement(key, parts)
        return parts

    def unpaired(self, store: Store) -> list[str]:
        """The images that one of the stores has and `primary` lacks."""
        paired = set(map(self._key_in[store], self.names))
        return [key for key in store.names if key not in paired]

    def parts(self) -> Sequence[Store]:
        return [part for store in self._key_in for part in store.parts()]

    def files(self) -> Iterable[Path | str]:
        return chain.from_iterable(store.files() for store in self._key_in)


def _features(record: Record, store: Store) -> np.ndarray:
    if record.features is None:
        raise InputError(f"{store} holds no features for image {record.key}, only boxes.")
    return record.features


def _fits(primary: Store, other: Store, key: str, own: str) -> bool:
    try:
        _check_agreement(key, {primary: primary.read(key), other: other.read(own)})
    except InputError:
        return False
    return True


def _check_unaltered(record: Record, store: Store) -> None:
    if (
        record.features is not None
        and record.written_checksum is not None
        and (checksum(record.features) != record.written_checksum)
    ):
        raise InputError(
            f"The features of image {record.key} in {store} are not those that were written. "
            f"Remove the file and extract again; if you edited them, remove the store's {STATE}."
        )


def _check_agreement(key: str, parts: Mapping[Store, Record]) -> None:
    counts = {
        store: len(rows)
        for store, part in parts.items()
        for rows in (part.shares, part.boxes, part.features)
        if rows is not None
    }
    remedy = "Use the same boxes and pictures for both."
    if len(set(counts.values())) > 1:
        sides = " and ".join(f"{count} in {store}" for store, count in counts.items())
        raise InputError(f"The row counts of image {key} differ: {sides}. {remedy}")
    accounts = {str(store): part.provenance.of_regions() for store, part in parts.items()}
    check_same(accounts, f"The rows of image {key} do not belong together. {remedy}")
