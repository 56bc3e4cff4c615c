"""The PREFIX_att, PREFIX_fc and PREFIX_box folders of ImageCaptioning.pytorch and AoANet."""

from collections.abc import Collection, Iterable
from itertools import chain
from pathlib import Path
from typing import IO

import numpy as np

from ..directory import DirectoryStore, walk
from ..keys import file_stem
from ..layout import FolderFormat, npy_bytes, npz_bytes
from ..record import Record
from ..registry import Location, register_format, register_source
from ..store import Store
from .npy import NpyStore
from .npz import GRIDS, archive_members


class CaptioningStore(DirectoryStore):
    """The att folder, with the boxes of the box folder beside it if there is one."""

    kind = "captioning"

    def __init__(self, path: Path, file_names: Collection[str]) -> None:
        super().__init__(path, file_names)
        beside = path.with_name(f"{path.name.removesuffix('_att')}_box")
        self._boxes = NpyStore(beside, list(walk(beside, {".npy"})))
        self.names = (
            self._boxes.names | self.names if self._boxes.names.keys() - self.names else self.names
        )

    def load(self, key: str, with_features: bool) -> Record:
        record = self._boxes.load(key, False) if key in self._boxes.names else Record(key)
        if with_features:
            if key not in self._file_names:
                raise ValueError(f"it has boxes in {self._boxes}, and no features")
            record.features = att_rows(self.file_of(key))
        return record

    def files(self) -> Iterable[str]:
        return chain(super().files(), self._boxes.files())


def att_rows(file: str | IO[bytes]) -> np.ndarray:
    with np.load(file) as arrays:
        grid = arrays["feat" if "feat" in arrays else "z"]
    return grid.reshape(-1, grid.shape[-1])


def att_fc_box(record: Record) -> tuple[bytes, bytes, bytes]:
    features = np.asarray(record.features)
    mean = features.mean(0) if len(features) else features.sum(0)
    return npz_bytes(feat=features), npy_bytes(mean), npy_bytes(record.boxes)


def _encode(record: Record) -> dict[str, bytes]:
    stem = file_stem(record.key)
    names = f"_att/{stem}.npz", f"_fc/{stem}.npy", f"_box/{stem}.npy"
    return dict(zip(names, att_fc_box(record), strict=True))


register_format(
    FolderFormat(
        name="captioning", encode=_encode, folders=("_att", "_fc", "_box"), needs=("boxes",)
    )
)


@register_source("the PREFIX of a PREFIX_att folder")
def _recognise(location: Location) -> Store | None:
    if not location.path.exists():
        location = Location(Path(f"{location.path}_att"))
    is_ours = archive_members(location) & GRIDS
    return CaptioningStore(location.path, location.arrays) if is_ours else None
