"""What the HDF5 layouts share."""

import os
from pathlib import Path

import h5py

from ...common.errors import MISSHAPEN
from ..store import Store

SUFFIXES = (".h5", ".hdf5")
DAMAGE = (*MISSHAPEN, RuntimeError)


class Hdf5Store(Store):
    damage = DAMAGE

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._opened: dict[tuple[int, Path], h5py.File] = {}

    def file(self, path: Path | None = None) -> h5py.File:
        """Each process opens its own: HDF5's handles do not survive a fork."""
        if (own := (os.getpid(), path or self.path)) not in self._opened:
            self._opened[own] = open_file(own[1])
        return self._opened[own]

    def close(self) -> None:
        for own in [one for one in self._opened if one[0] == os.getpid()]:
            self._opened.pop(own).close()

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_opened": {}}


def open_file(path: Path) -> h5py.File:
    return h5py.File(path, "r", locking=False)
