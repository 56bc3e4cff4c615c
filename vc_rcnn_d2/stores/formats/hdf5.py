"""The HDF5 layouts of four code bases, each named after its repository's owner or model."""

import pickle
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import h5py
import numpy as np

from ...common.errors import reading
from ...common.pickles import unpickle
from ..keys import integer_id
from ..layout import FileFormat
from ..record import Record
from ..registry import Location, register_format, register_source
from ..store import Store
from .hdf5_files import DAMAGE, SUFFIXES, Hdf5Store, open_file

_SLOTS = 100


def open_hdf5(path: Path) -> Store:
    with (
        reading(path, "Give a whole HDF5 file in one of the layouts of docs/formats.md.", *DAMAGE),
        open_file(path) as file,
    ):
        if "image_features" in file:
            return (_BanStore if "pos_boxes" in file else _HengyuanStore)(path, file)
        return _KaihuaStore(path, file) if "ids" in file else _MeshedStore(path, file)


@contextmanager
def _creating(path: Path) -> Iterator[h5py.File]:
    # Through a Python file, a full disk is an OSError; HDF5's own driver can crash on it.
    with open(path, "w+b") as raw, h5py.File(raw, "w") as file:
        yield file


def _stack(file: h5py.File, count: int, row: int, **arrays: np.ndarray) -> None:
    for name, array in arrays.items():
        if row == 0:
            file.create_dataset(name, (count, *array.shape), array.dtype)
        file[name][row] = array


def _index_path(path: Path) -> Path:
    return path.with_name(f"{path.stem}_imgid2idx.pkl")


class _HengyuanStore(Hdf5Store):
    """hengyuan-hu/bottom-up-attention-vqa: (M, N, D), with the ids in a pickle beside it."""

    kind = "hdf5-hengyuan"

    def __init__(self, path: Path, file: h5py.File) -> None:
        super().__init__(path)
        with open(_index_path(path), "rb") as index:
            self._rows = {str(image_id): row for image_id, row in unpickle(index).items()}
        self.names = dict.fromkeys(self._rows)

    def load(self, key: str, with_features: bool) -> Record:
        row = self._place(key)
        record = Record(key, features=self.file()["image_features"][row] if with_features else None)
        if "image_bb" in self.file():
            record.boxes = boxes = self.file()["image_bb"][row]
            shares = self.file()["spatial_features"][row][:, 2:4].max(0, initial=0)
            if shares.all():  # The size is not stored, but x2 and x2 / width are.
                record.size = tuple(np.rint(boxes[:, 2:].max(0) / shares))
        return record

    def files(self) -> Iterable[Path]:
        return self.path, _index_path(self.path)

    def _place(self, key: str) -> int | slice:
        return self._rows[key]


class _BanStore(_HengyuanStore):
    """jnhwkim/ban-vqa: all images' rows end to end, with each one's start and end in pos_boxes."""

    kind = "BAN's adaptive HDF5"

    def _place(self, key: str) -> slice:
        return slice(*self.file()["pos_boxes"][self._rows[key]].tolist())


def _write_hengyuan(paths: Sequence[Path], records: Iterable[Record], count: int) -> None:
    rows = {}
    with _creating(paths[0]) as file:
        for row, record in enumerate(records):
            boxes, features, width, height = record.complete()
            corners_and_sides = np.hstack([boxes, boxes[:, 2:] - boxes[:, :2]])
            shares = corners_and_sides / np.array([width, height] * 3, np.float32)
            stack = partial(_stack, file, count, row)
            stack(image_features=features, image_bb=boxes, spatial_features=shares)
            rows[integer_id(record.key)] = row
    paths[1].write_bytes(pickle.dumps(rows, protocol=2))  # Its reader is Python 2.


class _KaihuaStore(Hdf5Store):
    """KaihuaTang/VQA2.0-Recent-Approachs-2018.pytorch: (M, D, 100), padded with zeros."""

    kind = "hdf5-kaihua"

    def __init__(self, path: Path, file: h5py.File) -> None:
        super().__init__(path)
        keys = [str(image_id) for image_id in file["ids"][:]]
        self._rows = {key: row for row, key in enumerate(keys)}
        self._sizes = np.stack([file["widths"][:], file["heights"][:]], axis=1)
        for key in keys:
            self._add(key)

    def load(self, key: str, with_features: bool) -> Record:
        row = self._rows[key]
        features, boxes = self.file()["features"][row].T, self.file()["boxes"][row].T
        count = np.flatnonzero(features.sum(1) > 0).max(initial=-1) + 1
        return Record(key, boxes[:count], features[:count], tuple(self._sizes[row]))


def _write_kaihua(paths: Sequence[Path], records: Iterable[Record], count: int) -> None:
    with _creating(paths[0]) as file:
        for row, record in enumerate(records):
            boxes, features, width, height = record.complete()
            padding = (0, 0), (0, _SLOTS - len(boxes))
            _stack(
                file,
                count,
                row,
                features=np.pad(features.T, padding),
                boxes=np.pad(boxes.T, padding),
                ids=np.array(integer_id(record.key), np.int32),
                widths=np.array(width, np.int32),
                heights=np.array(height, np.int32),
            )


class _MeshedStore(Hdf5Store):
    """aimagelab/meshed-memory-transformer: a dataset <id>_features for each image."""

    kind = "hdf5-m2"

    def __init__(self, path: Path, file: h5py.File) -> None:
        super().__init__(path)
        names = (name for name in file if name.endswith("_features"))
        self.names = dict.fromkeys(name.removesuffix("_features") for name in names)

    def load(self, key: str, with_features: bool) -> Record:
        def stored(kind: str) -> np.ndarray | None:
            return self.file()[f"{key}_{kind}"][()] if f"{key}_{kind}" in self.file() else None

        record = Record(key, stored("boxes"), stored("features") if with_features else None)
        if (probabilities := stored("cls_prob")) is not None:
            record.extras["cls_prob"] = probabilities
        return record


def _write_meshed(paths: Sequence[Path], records: Iterable[Record], count: int) -> None:
    with _creating(paths[0]) as file:
        for record in records:
            arrays = {
                "features": record.features,
                "boxes": record.boxes,
                "cls_prob": record.extras.get("cls_prob"),
            }
            for kind, array in arrays.items():
                if array is not None:
                    file[f"{integer_id(record.key)}_{kind}"] = array


register_format(
    FileFormat(
        name="hdf5-hengyuan",
        open=open_hdf5,
        suffixes=SUFFIXES,
        write=_write_hengyuan,
        paths=lambda output: [output, _index_path(output)],
        needs=("boxes", "size"),
        integer_ids=True,
        equal_rows=True,
    )
)
register_format(
    FileFormat(
        name="hdf5-kaihua",
        open=open_hdf5,
        suffixes=SUFFIXES,
        write=_write_kaihua,
        needs=("boxes", "size"),
        integer_ids=True,
        max_rows=_SLOTS,
        zero_rows_are_padding=True,
    )
)
register_format(
    FileFormat(
        name="hdf5-m2", open=open_hdf5, suffixes=SUFFIXES, write=_write_meshed, integer_ids=True
    )
)


@register_source(".h5 or .hdf5")
def _recognise(location: Location) -> Store | None:
    return open_hdf5(location.path) if location.is_file(*SUFFIXES) else None
