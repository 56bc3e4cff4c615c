"""The authors' layout: <id>.npy, holding either boxes (N, 4) or features (N, D)."""

import numpy as np

from .directory import DirectoryStore
from .format import FolderFormat, npy_bytes
from .keys import file_stem
from .record import Record


class NpyStore(DirectoryStore):
    def load(self, key: str, with_features: bool) -> Record:
        array = np.load(self.file_of(key))
        if array.ndim == 2 and array.shape[1] > 6:
            return Record(key, features=array)
        return Record(key, boxes=array)  # Boxes with scores and classes are refused as boxes.


def _encode(record: Record) -> dict[str, bytes]:
    return {f"/{file_stem(record.key)}.npy": npy_bytes(record.features)}


NPY = FolderFormat(name="npy", encode=_encode)
