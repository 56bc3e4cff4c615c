"""A feature setting: stores side by side, read image by image."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils import data

from ..errors import InputError, listing
from ..stores import Joined, Store


@dataclass(frozen=True)
class Setting:
    """`shuffled` adds columns that belong to other images. With neither, a model sees no image."""

    stores: Sequence[Store] = ()
    shuffled: Store | None = None

    @property
    def all_stores(self) -> list[Store]:
        return [*self.stores, *filter(None, [self.shuffled])]


class Regions(NamedTuple):
    keys: list[str]
    features: Tensor  # (images, R, D)
    real: Tensor  # (images, R); false for padding


class RegionReader(data.Dataset):
    """Reads batches of `keys`. An image with no boxes has one region of zeros."""

    def __init__(self, setting: Setting, keys: Sequence[str], seed: int = 0) -> None:
        for store in setting.all_stores:
            if missing := [key for key in keys if key not in store.names]:
                raise InputError(
                    f"{store} lacks {len(missing)} image(s). Extract:{listing(missing, 5)}"
                )
        self._own = Joined(setting.stores[0], setting.stores) if setting.stores else None
        self._shuffled = setting.shuffled and Joined(setting.shuffled, [setting.shuffled])
        order = np.random.default_rng(seed).permutation(keys).tolist()
        self._stranger = dict(zip(order, order[1:] + order[:1], strict=True))
        self._widths = [
            _width(store, keys) if store else 0 for store in (self._own, self._shuffled)
        ]
        self.width = max(sum(self._widths), 1)

    def __getitem__(self, keys: list[str]) -> Regions | InputError:
        try:
            rows = [torch.from_numpy(self._rows(key)) for key in keys]
        except InputError as error:
            return error  # Raised in a worker, it would arrive wrapped in a traceback.
        real = pad_sequence(
            [torch.ones(len(one), dtype=torch.bool) for one in rows], batch_first=True
        )
        return Regions(keys, pad_sequence(rows, batch_first=True), real)

    def _rows(self, key: str) -> np.ndarray:
        parts = [np.asarray(self._own.read(key).features)] if self._own else []
        if self._shuffled:
            theirs = np.asarray(self._shuffled.read(self._stranger[key]).features)
            # Repeated or cut to this image's row count, where it has one.
            parts.append(np.resize(theirs, (len(parts[0] if parts else theirs), self._widths[1])))
        if not parts or not len(parts[0]):
            return np.zeros((1, self.width), np.float32)
        rows = np.hstack(parts)
        if rows.shape[1] != self.width or not np.isfinite(rows).all():
            raise InputError(
                f"The features of image {key} are uneven or not finite. Run `vc-rcnn verify`."
            )
        return rows


def _width(store: Store, keys: Sequence[str]) -> int:
    features = (np.asarray(store.read(key).features) for key in keys)
    return next((rows.shape[1] for rows in features if len(rows)), 0)
