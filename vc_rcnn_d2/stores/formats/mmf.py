"""MMF's <stem>.npy, with a pickled dictionary of boxes and sizes in <stem>_info.npy."""

import io
import pickle
from collections.abc import Collection, Iterable
from pathlib import Path

import numpy as np
from numpy.lib import format as npy_format

from ...common.errors import MISSHAPEN
from ...common.pickles import unpickle
from ..directory import DirectoryStore
from ..keys import bare_stem, file_stem
from ..layout import FolderFormat, npy_bytes
from ..record import Record
from ..registry import Location, register_format, register_source
from ..store import Store

INFO = "_info.npy"
_EXTRAS = ("objects", "cls_prob")


class MmfStore(DirectoryStore):
    damage = MISSHAPEN

    def __init__(self, path: Path, file_names: Collection[str]) -> None:
        super().__init__(path, [name for name in file_names if not name.endswith(INFO)])

    def load(self, key: str, with_features: bool) -> Record:
        with open(self.file_of(key)[:-4] + INFO, "rb") as file:
            npy_format.read_magic(file)
            npy_format.read_array_header_1_0(file)
            info = unpickle(file).item()
        return Record(
            key,
            boxes=info["bbox"],
            features=np.load(self.file_of(key)) if with_features else None,
            size=(info["image_width"], info["image_height"]),
            extras={name: np.asarray(info[name]) for name in _EXTRAS if info.get(name) is not None},
        )

    def files(self) -> Iterable[str]:
        return (name for path in super().files() for name in (path, path[:-4] + INFO))


def _encode(record: Record) -> dict[str, bytes]:
    boxes, features, width, height = record.complete()
    info = {"bbox": boxes, "num_boxes": len(boxes), "image_width": width, "image_height": height}
    info |= {name: record.extras[name] for name in _EXTRAS if name in record.extras}
    buffer = io.BytesIO()
    npy_format.write_array_header_1_0(buffer, {"descr": "|O", "fortran_order": False, "shape": ()})
    # MMF pins NumPy 1, which knows this module only by its old name. NumPy 2 knows both.
    pickled = pickle.dumps(np.array(info, dtype=object), protocol=2)
    buffer.write(pickled.replace(b"cnumpy._core.multiarray\n", b"cnumpy.core.multiarray\n"))
    stem = file_stem(bare_stem(record.image_name or record.key))
    return {f"/{stem}.npy": npy_bytes(features), f"/{stem}{INFO}": buffer.getvalue()}


register_format(FolderFormat(name="mmf", encode=_encode, needs=("boxes", "size")))


@register_source("MMF's folder")
def _recognise(location: Location) -> Store | None:
    is_mmf = any(name.endswith(INFO) for name in location.arrays)
    return MmfStore(location.path, location.arrays) if is_mmf else None
