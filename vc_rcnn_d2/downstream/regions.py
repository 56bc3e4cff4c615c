"""A feature setting's regions, read batch by batch."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ..stores import Joined, Store
from .settings import Setting


class Regions(NamedTuple):
    keys: list[str]
    features: Tensor  # (images, R, D)
    real: Tensor  # (images, R); false for padding


class RegionReader:
    """Reads batches of `keys`. An image with no boxes has one region of zeros."""

    def __init__(
        self, setting: Setting, stores: Mapping[str, Store], keys: Sequence[str], seed: int = 0
    ) -> None:
        self._own = _side_by_side([stores[name] for name in setting.stores])
        self._shuffled = _side_by_side([stores[setting.shuffled]] if setting.shuffled else [])
        order = np.random.default_rng(seed).permutation(keys).tolist()
        self._stranger = dict(zip(order, order[1:] + order[:1], strict=True))
        self._shuffled_width = _width(self._shuffled, keys)
        self.width = max(_width(self._own, keys) + self._shuffled_width, 1)

    def __call__(self, keys: Sequence[str]) -> Regions:
        rows = [torch.from_numpy(self._rows(key)) for key in keys]
        real = [torch.ones(len(one), dtype=torch.bool) for one in rows]
        return Regions(list(keys), *(pad_sequence(one, batch_first=True) for one in (rows, real)))

    def _rows(self, key: str) -> np.ndarray:
        parts = [np.asarray(self._own.read(key).features)] if self._own is not None else []
        if self._shuffled is not None:
            theirs = np.asarray(self._shuffled.read(self._stranger[key]).features)
            # Repeated or cut to this image's row count, where it has one.
            count = len(parts[0] if parts else theirs)
            parts.append(np.resize(theirs, (count, self._shuffled_width)))
        if not parts or not len(parts[0]):
            return np.zeros((1, self.width), np.float32)
        return np.hstack(parts)


def _side_by_side(stores: Sequence[Store]) -> Store | None:
    return Joined(stores[0], stores) if stores else None


def _width(store: Store | None, keys: Sequence[str]) -> int:
    if store is None:
        return 0
    features = (np.asarray(store.read(key).features) for key in keys)
    return next((rows.shape[1] for rows in features if len(rows)), 0)
