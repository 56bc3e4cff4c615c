"""LMDB as ImageCaptioning.pytorch has it, with files as values, and as MMF and ViLBERT do."""

import io
import os
import pickle
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ...common.errors import MISSHAPEN, InputError, reading
from ...common.pickles import unpickle
from ..keys import key_of_name
from ..layout import FileFormat
from ..record import SPELLING, Record
from ..registry import Location, register_format, register_source
from ..store import Store
from . import dictionaries
from .captioning import att_fc_box, att_rows

_GROWTH = 1 << 30
_KEYS_OF_MMF, _KEYS_OF_LMDBDICT = b"keys", b"__keys__"


class _Reader:
    """A process may open a database only once. With no lock, a forked one can share it."""

    _open: "weakref.WeakValueDictionary[object, _Reader]" = weakref.WeakValueDictionary()

    def __init__(self, file: Path) -> None:
        import lmdb

        self.database = lmdb.open(
            str(file), subdir=False, readonly=True, lock=False, readahead=False
        )
        # A page beyond the end of a file that was cut short would crash the process.
        if (self.database.info()["last_pgno"] + 1) * self.database.stat()[
            "psize"
        ] > file.stat().st_size:
            self.database.close()
            raise ValueError("it is cut short")

    @classmethod
    def of(cls, file: Path) -> "_Reader":
        status = file.stat()
        if (reader := cls._open.get(identity := (status.st_dev, status.st_ino))) is None:
            reader = cls._open[identity] = cls(file)
        return reader


def _data_file(path: Path) -> Path:
    return path / "data.mdb" if path.is_dir() else path


def _paths(att: Path) -> list[Path]:
    prefix = att.stem.removesuffix("_att")
    return [att, att.with_name(f"{prefix}_fc.lmdb"), att.with_name(f"{prefix}_box.lmdb")]


class LmdbStore(Store):
    kind, damage = "LMDB", MISSHAPEN

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._readers: dict[Path, _Reader] = {}
        self._spellings: dict[str, bytes] = {}
        boxes = _paths(path)[2]
        self._boxes = boxes if boxes != path and boxes.exists() else None
        with (
            reading(path, "Give a whole LMDB file or folder.", *MISSHAPEN),
            self._begin(path) as database,
        ):
            for spelling in database.cursor().iternext(values=False):
                if spelling != _KEYS_OF_MMF and not spelling.startswith(b"__"):
                    key = key_of_name(text := spelling.decode())
                    self._add(key, None if text == key else text)
                    self._spellings[key] = spelling

    def _begin(self, path: Path) -> Any:
        if path not in self._readers:
            self._readers[path] = _Reader.of(_data_file(path))
        return self._readers[path].database.begin()

    def _value(self, path: Path, key: str) -> bytes | None:
        with self._begin(path) as database:
            return database.get(self._spellings[key])

    def load(self, key: str, with_features: bool) -> Record:
        value = self._value(self.path, key) or b""
        if value.startswith(b"PK"):
            boxes = self._boxes and self._value(self._boxes, key)
            record = Record(key, np.load(io.BytesIO(boxes)) if boxes else None)
            record.features = att_rows(io.BytesIO(value)) if with_features else None
        elif value.startswith(b"\x93NUMPY"):
            record = Record.of_array(key, np.load(io.BytesIO(value)))
        else:
            record = dictionaries.record_of(key, unpickle(io.BytesIO(value)))
        record.extras[SPELLING] = np.array(self._spellings[key].decode())
        return record

    def close(self) -> None:
        self._readers = {}

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_readers": {}}

    def files(self) -> Iterable[Path]:
        return [_data_file(path) for path in (self.path, self._boxes) if path]


@contextmanager
def _creating(
    path: Path, list_of_keys: bytes, as_text: bool
) -> Iterator[Callable[[Record, bytes], None]]:
    """Yields a function that stores a record's value."""
    import lmdb

    keys: list[str | bytes] = []

    def put(key: bytes, value: bytes) -> None:
        while True:
            try:
                with database.begin(write=True) as writing:
                    writing.put(key, value)
                return
            except lmdb.MapFullError:
                database.set_mapsize(2 * database.info()["map_size"])

    def add(record: Record, value: bytes) -> None:
        if (
            len(key := record.spelled_key.encode()) > 511
            or key == _KEYS_OF_MMF
            or key.startswith(b"__")
        ):
            raise InputError(f"The id {record.key!r} cannot be a key of an LMDB. Rename it.")
        put(key, value)
        keys.append(key.decode() if as_text else key)

    try:
        with lmdb.open(
            os.fspath(path), _GROWTH, subdir=False, lock=False, sync=False, mode=0o666
        ) as database:
            yield add
            put(list_of_keys, pickle.dumps(keys, protocol=3))
    except lmdb.Error as error:  # Such as a full disk
        raise OSError(f"{path.parent} could not be written to ({error})") from error


def _write_captioning(paths: Sequence[Path], records: Iterable[Record], count: int) -> None:
    with ExitStack() as stack:
        adders = [stack.enter_context(_creating(path, _KEYS_OF_LMDBDICT, True)) for path in paths]
        for record in records:
            for add, value in zip(adders, att_fc_box(record), strict=True):
                add(record, value)


def _write_mmf(paths: Sequence[Path], records: Iterable[Record], count: int) -> None:
    with _creating(paths[0], _KEYS_OF_MMF, False) as add:
        for record in records:
            own = {"feature_path": record.spelled_key, "features": record.features}
            add(record, dictionaries.pickled(own | dictionaries.entry_of(record)))


register_format(
    FileFormat(
        name="lmdb-captioning",
        open=LmdbStore,
        suffixes=(".lmdb",),
        write=_write_captioning,
        paths=_paths,
        needs=("boxes",),
    )
)
register_format(
    FileFormat(
        name="lmdb-mmf",
        open=LmdbStore,
        suffixes=(".lmdb",),
        write=_write_mmf,
        needs=("boxes", "size"),
    )
)


@register_source(".lmdb")
def _recognise(location: Location) -> Store | None:
    is_ours = location.is_file(".lmdb", ".mdb") or (location.path / "data.mdb").is_file()
    return LmdbStore(location.path) if is_ours else None
