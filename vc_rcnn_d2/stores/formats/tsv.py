"""Bottom-up TSV: Anderson's six columns, and the ten of LXMERT and py-bottom-up-attention."""

import base64
import codecs
import glob
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path, PurePosixPath
from typing import BinaryIO, NamedTuple

import numpy as np

from ...common.errors import InputError
from ..keys import key_of_name, without_image_suffix
from ..layout import FileFormat
from ..record import Record
from ..registry import Location, register_format, register_source
from ..store import Store

MAX_LINE_BYTES = 256 << 20
_HEAD_BYTES = 1 << 14  # Holds all but the features of a line of 100 boxes.
_PIECE_BYTES, _ENDS = 1 << 18, (b"\n", b"\r")
_LABELS = {"objects_id": "<i8", "objects_conf": "<f4", "attrs_id": "<i8", "attrs_conf": "<f4"}


class _Line(NamedTuple):
    file: Path
    number: int
    offset: int
    before_features: int
    length: int

    def read(self, with_features: bool) -> bytes:
        with open(self.file, "rb") as file:
            file.seek(self.offset)
            return file.read(self.length if with_features else self.before_features)


class TsvStore(Store):
    """A scan notes where each line is; a record is then read from there."""

    kind = "bottom-up TSV"

    def __init__(self, path: Path, shards: Sequence[Path]) -> None:
        super().__init__(path)
        self._shards = shards
        self._lines: dict[str, tuple[_Line, ...]] = {}
        for shard in shards:
            self._index(shard)

    def _index(self, shard: Path) -> None:
        with open(shard, "rb", buffering=_HEAD_BYTES) as file:
            for number, (offset, line, length) in enumerate(scan(shard, file), 1):
                name, tab, _ = line[:1024].partition(b"\t")
                if line.isspace() or name.strip(b'" ').lower() in (b"image_id", b"img_id"):
                    continue
                text = name.decode(errors="replace").strip('" ')
                key = key_of_name(text) if tab and text else f"{shard.name}:{number}"
                self.names.setdefault(key, text if tab and text and text != key else None)
                place = _Line(shard, number, offset, _before_features(line), length)
                self._lines[key] = (*self._lines.get(key, ()), place)

    def load(self, key: str, with_features: bool) -> Record:
        first, *repeats = self._lines[key]
        text = first.read(with_features).rstrip(b"\r\n")
        for other in repeats:  # The released files repeat some rows.
            if other.read(with_features).rstrip(b"\r\n") != text:
                raise ValueError(f"lines {first.number} and {other.number} differ for this image")
        try:
            return _parse(key, [field.strip(b'" ') for field in _split(text)], with_features)
        except ValueError as error:
            raise ValueError(f"line {first.number} of {first.file.name}: {error}") from error

    def files(self) -> Iterable[Path]:
        return self._shards


def scan(path: Path, file: BinaryIO, jump: bool = True) -> Iterator[tuple[int, bytes, int]]:
    """Each line's offset, its text at least up to its features, and its length.

    Lines with equally many boxes have equally long features, so `jump` can pass most of a file.
    """
    file.seek(0)
    file.seek(3 if file.read(3) == codecs.BOM_UTF8 else 0)
    feature_lengths: dict[tuple[object, ...], int] = {}
    while line := _read_line(file, _HEAD_BYTES):
        offset = file.tell() - len(line)
        if not line.endswith(_ENDS):
            kind = _kind(line)
            if jump and kind in feature_lengths:
                length = _before_features(line) + feature_lengths[kind]
                file.seek(offset + length - 1)
                if file.read(1) == b"\n":
                    yield offset, line, length
                    continue
                file.seek(offset + len(line))
            pieces = [line]
            while pieces[-1] and not pieces[-1].endswith(_ENDS):
                pieces.append(_read_line(file, _PIECE_BYTES))
                if file.tell() - offset > MAX_LINE_BYTES:
                    break
            line = b"".join(pieces)
            feature_lengths[_kind(line)] = len(line) - _before_features(line)
        if len(line) > MAX_LINE_BYTES:
            raise InputError(
                f"{path} has a line over the limit of 256 MB, at byte {offset}. Is it a TSV?"
            )
        yield offset, line, len(line)


def _read_line(file: BinaryIO, most: int) -> bytes:
    """`readline`, for which a carriage return alone ends a line too."""
    line = file.readline(most)
    if len(line) == most and line.endswith(b"\r"):
        line += file.read(1)
    end = line.find(b"\r") + 1
    if end and line[end : end + 1] not in (b"", b"\n"):
        file.seek(end - len(line), 1)
        return line[:end]
    return line


def _split(line: bytes) -> list[bytes]:
    """Spreadsheets add empty columns. An image with no boxes has empty ones of its own."""
    fields = line.split(b"\t")
    width = 10 if len(fields) >= 10 and fields[7].strip() else 6
    return fields if any(map(bytes.strip, fields[width:])) else fields[:width]


def _before_features(line: bytes) -> int:
    return sum(map(len, before := _split(line)[:-1])) + len(before)


def _kind(line: bytes) -> tuple[object, ...]:
    """The number of columns, and that of boxes."""
    fields = _split(line)
    return len(fields), *fields[-3:-2]


def _parse(key: str, fields: list[bytes], with_features: bool) -> Record:
    if len(fields) not in (6, 10):
        raise ValueError(f"{len(fields)} tab-separated columns, not 6 or 10")
    if not fields[0]:
        raise ValueError("the image id is empty")
    rows, size = int(fields[-3]), (int(fields[1]), int(fields[2]))

    def decode(field: bytes) -> np.ndarray:
        return decoded(base64.b64decode(field, validate=True), rows)

    record = Record(key, decode(fields[-2]), decode(fields[-1]) if with_features else None, size)
    if len(fields) == 10:
        record.size = size[::-1]  # Here the height comes first.
        record.extras = {
            name: np.frombuffer(base64.b64decode(field, validate=True), dtype)
            for (name, dtype), field in zip(_LABELS.items(), fields[3:7], strict=True)
        }
    return record


def decoded(content: bytes, rows: int) -> np.ndarray:
    values = np.frombuffer(content, "<f4")
    if len(values) % max(rows, 1) or (rows > 0) != (len(values) > 0):
        raise ValueError(f"{len(values)} values do not make {rows} rows")
    return values.reshape(rows, len(values) // max(rows, 1))


def checked_key(key: str) -> str:
    if {"\t", "\n", "\r"} & set(key):
        raise InputError(f"The id {key!r} cannot stand in a TSV. Rename it.")
    return key


def encoded(array: np.ndarray, dtype: str = "<f4") -> bytes:
    return base64.b64encode(np.ascontiguousarray(array, dtype).tobytes())


def _write(paths: Sequence[Path], records: Iterable[Record], count: int, *, ten: bool) -> None:
    with open(paths[0], "wb") as file:
        for record in records:
            boxes, features, width, height = record.complete()
            start = [checked_key(record.key), width, height]
            if ten:
                name = without_image_suffix(PurePosixPath(record.image_name or record.key).name)
                start = [name if key_of_name(name) == record.key else record.key, height, width]
            labels = [encoded(record.extras[name], kind) for name, kind in _LABELS.items() if ten]
            fields = [*(str(value).encode() for value in start), *labels, b"%d" % len(boxes)]
            file.write(b"\t".join([*fields, encoded(boxes), encoded(features)]) + b"\n")


def _open(path: Path) -> Store:
    return TsvStore(path, [path])


_format = partial(FileFormat, open=_open, suffixes=(".tsv",))
register_format(_format(name="tsv", write=partial(_write, ten=False), needs=("boxes", "size")))
register_format(
    _format(name="tsv10", write=partial(_write, ten=True), needs=("boxes", "size", *_LABELS))
)


def is_bottom_up(path: Path) -> bool:
    """Unlike other tab-separated files, its lines have a width and a height after the id."""
    if not is_tsv(path):
        return False
    with open(path, "rb") as file:
        return bool(
            re.search(
                rb'(^|[\r\n])[^\t]*(\t"?\d+"?){2}\t[^\r\n]*[A-Za-z0-9+/]{20}',
                file.read(_HEAD_BYTES),
            )
        )


def is_tsv(path: Path) -> bool:
    return bool(re.search(r"\.tsv(\.\d+)?$", path.name, re.IGNORECASE)) and path.is_file()


@register_source(".tsv, or its shards' name or folder")
def _recognise(location: Location) -> Store | None:
    path = location.path
    if is_tsv(path):
        return _open(path)
    if path.is_dir():
        found: Iterable[Path] = [] if location.arrays else path.glob("*")
    else:
        found = (
            path.parent.glob(f"{glob.escape(path.name)}.*") if path.suffix.lower() == ".tsv" else []
        )
    shards = sorted(filter(is_tsv, found))
    return TsvStore(path, shards) if shards else None
