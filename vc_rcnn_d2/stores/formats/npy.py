"""The authors' layout: <id>.npy, holding either boxes (N, 4) or features (N, D)."""

import numpy as np

from ..directory import DirectoryStore
from ..keys import file_stem
from ..layout import FolderFormat, npy_bytes
from ..record import Record
from ..registry import Location, register_format, register_source
from ..store import Store
from .mmf import INFO


class NpyStore(DirectoryStore):
    kind = "npy"

    def load(self, key: str, with_features: bool) -> Record:
        return Record.of_array(key, np.load(self.file_of(key)))


def _encode(record: Record) -> dict[str, bytes]:
    return {f"/{file_stem(record.key)}.npy": npy_bytes(record.features)}


register_format(FolderFormat(name="npy", encode=_encode))


@register_source("a folder of .npy files")
def _recognise(location: Location) -> Store | None:
    names = location.arrays
    if not names or any(name.lower().endswith((".npz", INFO)) for name in names):
        return None
    return NpyStore(location.path, names)
