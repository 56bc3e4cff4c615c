"""The PREFIX_att, PREFIX_fc and PREFIX_box folders of ImageCaptioning.pytorch and AoANet."""

from collections.abc import Collection, Iterable
from itertools import chain
from pathlib import Path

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

    def __init__(self, path: Path, file_names: Collection[str]) -> None:
        super().__init__(path, file_names)
        beside = path.with_name(f"{path.name.removesuffix('_att')}_box")
        self._boxes = NpyStore(beside, list(walk(beside, {".npy"})))

    def load(self, key: str, with_features: bool) -> Record:
        record = self._boxes.load(key, False) if key in self._boxes.names else Record(key)
        if with_features:
            with np.load(self.file_of(key)) as arrays:
                grid = arrays["feat" if "feat" in arrays else "z"]
            record.features = grid.reshape(-1, grid.shape[-1])
        return record

    def files(self) -> Iterable[str]:
        return chain(super().files(), self._boxes.files())


def _encode(record: Record) -> dict[str, bytes]:
    stem, features = file_stem(record.key), np.asarray(record.features)
    mean = features.mean(0) if len(features) else features.sum(0)
    return {
        f"_att/{stem}.npz": npz_bytes(feat=features),
        f"_fc/{stem}.npy": npy_bytes(mean),
        f"_box/{stem}.npy": npy_bytes(record.boxes),
    }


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
