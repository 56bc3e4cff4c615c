"""MMF's <stem>.npy, with a pickled dictionary of boxes and sizes in <stem>_info.npy."""

from collections.abc import Collection, Iterable
from pathlib import Path

import numpy as np

from ...common.errors import MISSHAPEN
from ..directory import DirectoryStore
from ..keys import bare_stem, file_stem
from ..layout import FolderFormat, npy_bytes
from ..record import Record
from ..registry import Location, register_format, register_source
from ..store import Store
from . import dictionaries

INFO = "_info.npy"


class MmfStore(DirectoryStore):
    kind, damage = "mmf", MISSHAPEN

    def __init__(self, path: Path, file_names: Collection[str]) -> None:
        super().__init__(path, [name for name in file_names if not name.endswith(INFO)])

    def load(self, key: str, with_features: bool) -> Record:
        record = dictionaries.record_of(key, dictionaries.load_npy(self.file_of(key)[:-4] + INFO))
        record.features = np.load(self.file_of(key)) if with_features else None
        return record

    def files(self) -> Iterable[str]:
        return (name for path in super().files() for name in (path, path[:-4] + INFO))


def _encode(record: Record) -> dict[str, bytes]:
    info = dictionaries.npy_bytes_of(dictionaries.entry_of(record))
    stem = file_stem(bare_stem(record.image_name or record.key))
    return {f"/{stem}.npy": npy_bytes(record.features), f"/{stem}{INFO}": info}


register_format(FolderFormat(name="mmf", encode=_encode, needs=("boxes", "size")))


@register_source("MMF's folder")
def _recognise(location: Location) -> Store | None:
    is_mmf = any(name.endswith(INFO) for name in location.arrays)
    return MmfStore(location.path, location.arrays) if is_mmf else None
