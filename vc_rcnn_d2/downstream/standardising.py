"""Stores as the models see them: each column standardised by the training images' statistics.

Otherwise a store is scored by its columns' means, which are large in any non-negative feature, as
much as by what it knows.
"""

import zlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np

from ..common.errors import InputError, listing
from ..stores import Joined, Record, Store

_CONSTANT = 1e-6  # A spread below this share of the mean is float32's rounding.
_MOST_DEVIATIONS = 20  # A unit that hardly ever fired in training must not swamp the rest.


@dataclass
class _Moments:
    """Sums of the differences from the first row, so that a large mean costs no precision."""

    origin: np.ndarray | None = None
    count: int = 0
    total: np.ndarray | float = 0.0
    squares: np.ndarray | float = 0.0

    def add(self, rows: np.ndarray) -> None:
        self.origin = rows[0].astype(np.float64) if self.origin is None else self.origin
        differences = rows - self.origin
        self.count += len(rows)
        self.total += differences.sum(0)
        self.squares += np.einsum("rd,rd->d", differences, differences)


class Standardised(Store):
    def __init__(self, store: Store, moments: _Moments, checksum: int) -> None:
        super().__init__(store.path)
        if moments.origin is None:
            raise InputError(f"{store} has no rows for the training images. Extract them.")
        self.names, self._store = store.names, store
        self.checksum = checksum  # Of every row that the task uses
        offset = moments.total / moments.count
        spread = np.sqrt(np.maximum(moments.squares / moments.count - offset**2, 0))
        mean = moments.origin + offset
        varies = spread > _CONSTANT * np.abs(mean)
        self._mean = mean.astype(np.float32)
        self._scale = np.divide(1, spread, np.zeros_like(spread), where=varies).astype(np.float32)

    def load(self, key: str, with_features: bool) -> Record:
        record = self._store.read(key, with_features)
        if record.features is None or not len(record.features):
            return record
        rows = ((record.features - self._mean) * self._scale).clip(
            -_MOST_DEVIATIONS, _MOST_DEVIATIONS
        )
        return replace(record, features=rows, written_checksum=None)


def standardise(
    stores: Mapping[str, Store], training: Collection[str], test: Collection[str]
) -> dict[str, Standardised]:
    """One pass over all rows, which also refuses stores that do not belong side by side."""
    keys, distinct = list(dict.fromkeys([*training, *test])), list(dict.fromkeys(stores.values()))
    for store in distinct:
        if missing := [key for key in keys if key not in store.names]:
            raise InputError(
                f"{store} lacks {len(missing)} image(s). Extract:{listing(missing, 5)}"
            )
        store.keyed_by = "id"  # The texts know no names.
    moments, checksums = {store: _Moments() for store in distinct}, dict.fromkeys(distinct, 0)
    pictures: dict[str, str] = {}
    joined = Joined(distinct[0], distinct) if distinct else None
    for key in keys:
        for store, record in (joined.read_each(key) if joined else {}).items():
            rows = _checked_rows(record, store, moments[store])
            checksums[store] = zlib.crc32(
                rows.tobytes(), zlib.crc32(b"%d" % len(rows), checksums[store])
            )
            pictures[key] = record.made_from.image or pictures.get(key, key)
            if key in training and len(rows):
                moments[store].add(rows)

    seen = {pictures.get(key, key) for key in training}
    if shared := [key for key in test if pictures.get(key, key) in seen]:
        raise InputError(
            f"{len(shared)} of the {len(test)} evaluation images are training images too. Remove "
            f"them from one of the two:{listing(shared, 5)}"
        )
    return {name: Standardised(one, moments[one], checksums[one]) for name, one in stores.items()}


def _checked_rows(record: Record, store: Store, moments: _Moments) -> np.ndarray:
    if (rows := record.features) is None:
        raise InputError(f"{store} holds no features for image {record.key}, only boxes.")
    is_uneven = moments.origin is not None and len(rows) and rows.shape[1] != len(moments.origin)
    if is_uneven or not np.isfinite(rows).all():
        raise InputError(
            f"The features of image {record.key} in {store} are uneven or not finite. Run "
            "`vc-rcnn verify`."
        )
    return rows
