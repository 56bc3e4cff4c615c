"""VinVL's and Oscar's TSV files: a key, and then JSON or base64, with offsets in a .lineidx."""

import base64
import json
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from ...common.errors import MISSHAPEN, InputError
from ..keys import key_of_name
from ..layout import FileFormat
from ..record import SPELLING, Record
from ..registry import Location, register_format, register_source
from ..store import Store
from . import tsv

_START = re.compile(rb'\s*[^\t\n]+\t\s*("?[\[{]|\d+\t[\w+/=]*\s*($|\n))')
_GEOMETRY = slice(2048, 2052)  # Of the released 2,054 columns: the corners, as shares


def _key(text: str) -> str:
    """VinVL's demo has addresses for keys."""
    return key_of_name(text.rpartition("/")[2] if "://" in text else text)


class _Lines:
    """Each key's line. A .lineidx that fits the file spares reading all of it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.places: dict[str, list[tuple[int, int]]] = {}
        self.spellings: dict[str, str] = {}
        with open(path, "rb") as file:
            for offset, start, length in self._indexed(file) or tsv.scan(path, file, jump=False):
                if text := start.partition(b"\t")[0].decode("utf-8-sig", "replace").strip():
                    self.places.setdefault(_key(text), []).append((offset, length))
                    self.spellings.setdefault(_key(text), text)

    def _indexed(self, file: BinaryIO) -> list[tuple[int, bytes, int]] | None:
        with suppress(OSError, ValueError):
            offsets = list(map(int, self.path.with_suffix(".lineidx").read_bytes().split()))
            lines = []
            for offset, end in zip(offsets, [*offsets[1:], file.seek(0, 2)], strict=True):
                file.seek(max(offset - 1, 0))
                if end <= offset or (offset and file.read(1) != b"\n"):
                    return None
                lines.append((offset, file.read(1024), end - offset))
            # The last line would hide any that were appended.
            file.seek(offsets[-1])
            file.readline()
            return lines if offsets[0] == 0 and not file.read(1024).strip() else None
        return None

    def fields(self, key: str) -> list[bytes]:
        """Those after the key."""
        with open(self.path, "rb") as file:
            texts = {
                (file.seek(offset), file.read(length).strip())[1].partition(b"\t")[2]
                for offset, length in self.places[key]
            }
        if len(texts) > 1:
            raise ValueError("two lines differ for this image")
        if b"\n" in (text := texts.pop()):
            raise ValueError("the .lineidx skips some lines: remove it")
        if text.startswith(b'"'):  # As pandas and spreadsheets quote JSON
            text = text[1:-1].replace(b'""', b'"')
        return text.split(b"\t")


class OscarStore(Store):
    kind, damage = "VinVL or Oscar TSV", MISSHAPEN

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._lines = _Lines(path)
        self.names = {
            key: None if text == key else text for key, text in self._lines.spellings.items()
        }
        beside = re.sub(r"(label|feature)s?\.tsv$", "hw.tsv", path.name)
        self._sizes = (
            _Lines(sizes)
            if beside != path.name and (sizes := path.with_name(beside)).exists()
            else None
        )

    def load(self, key: str, with_features: bool) -> Record:
        fields = self._lines.fields(key)
        content = (
            json.loads(fields[0])
            if len(fields) == 1
            else dict(zip(("num_boxes", "features"), fields, strict=True))
        )
        content = {"objects": content} if isinstance(content, list) else content
        record = (
            _of_objects(key, content, with_features)
            if "objects" in content
            else _of_rows(key, content)
        )
        record.extras[SPELLING] = np.array(self._lines.spellings[key])
        if "image_w" in content:
            record.size = int(content["image_w"]), int(content["image_h"])
        elif self._sizes and key in self._sizes.places:
            record.size = _size(self._sizes.fields(key)[0])
        return record

    def files(self) -> Iterable[Path]:
        return [lines.path for lines in (self._lines, self._sizes) if lines]


def _size(field: bytes) -> tuple[int, int]:
    if field[:1] not in b"[{":
        height, width = map(int, field.split())
        return width, height
    size = json.loads(field)
    size = size[0] if isinstance(size, list) else size
    return size["width"], size["height"]


def _of_objects(key: str, content: dict[str, Any], with_features: bool) -> Record:
    objects = content["objects"]
    record = Record(key, np.array([one["rect"] for one in objects]))
    if all("class" in one for one in objects):
        record.labels = [str(one["class"]) for one in objects]
    if objects and all("conf" in one for one in objects):
        record.extras["conf"] = np.array([one["conf"] for one in objects])
    if with_features and all("feature" in one for one in objects):
        record.features = tsv.decoded(
            b"".join(base64.b64decode(one["feature"], validate=True) for one in objects),
            len(objects),
        )
    return record


def _of_rows(key: str, content: dict[str, Any]) -> Record:
    features = tsv.decoded(
        base64.b64decode(content["features"], validate=True), int(content["num_boxes"])
    )
    has_geometry = features.shape[1] > 2048 and features.shape[1] % 64 == 6
    shares = features[:, _GEOMETRY] if has_geometry or not len(features) else None
    return Record(key, features=features, shares=shares)


def _as_objects(record: Record) -> str:
    boxes, features, width, height = record.complete()
    columns = {
        "rect": boxes.tolist(),
        "class": record.labels,
        "conf": record.extras.get("conf", np.zeros(0)).tolist(),
    }
    columns["feature"] = [tsv.encoded(row).decode() for row in features]
    objects = [
        {name: own[row] for name, own in columns.items() if own} | {"bbox_id": row}
        for row in range(len(boxes))
    ]
    return json.dumps({"objects": objects, "image_w": width, "image_h": height})


def _as_json(record: Record) -> str:
    rows = np.asarray(record.features)
    return json.dumps({"num_boxes": len(rows), "features": tsv.encoded(rows).decode()})


def _as_columns(record: Record) -> str:
    rows = np.asarray(record.features)
    return f"{len(rows)}\t{tsv.encoded(rows).decode()}"


def _write(
    line_of: Callable[[Record], str], paths: Sequence[Path], records: Iterable[Record], count: int
) -> None:
    """In the source's order, since Oscar pairs its files by line number."""
    offsets = {}
    with open(paths[0], "wb") as file:
        for record in records:
            offsets[key := tsv.checked_key(record.spelled_key)] = file.tell()
            file.write(f"{key}\t{line_of(record)}\n".encode())
    paths[1].write_text("".join(f"{offset}\n" for offset in offsets.values()))
    for index in paths[2:]:
        index.write_text(json.dumps({key: line for line, key in enumerate(offsets)}))


def _register(
    name: str, line_of: Callable[[Record], str], *more: str, needs: tuple[str, ...] = ()
) -> None:
    register_format(
        FileFormat(
            name=name,
            open=OscarStore,
            suffixes=(".tsv",),
            write=partial(_write, line_of),
            paths=lambda output: [
                output,
                output.with_suffix(".lineidx"),
                *map(output.with_name, more),
            ],
            needs=needs,
        )
    )


_register("vinvl", _as_objects, needs=("boxes", "size"))
_register("oscar", _as_json)
_register("oscar-retrieval", _as_columns, "imageid2idx.json")


@register_source("VinVL's or Oscar's .tsv")
def _recognise(location: Location) -> Store | None:
    path = location.path
    if path.is_dir():  # Not its sizes or its list of classes
        found = [
            one
            for one in sorted(path.glob("*.tsv"))
            if not one.name.endswith(("hw.tsv", "labelmap.tsv"))
        ]
        found = [] if location.arrays else list(filter(_is_ours, found))
        if found[1:]:
            raise InputError(f"{path} holds {found[0].name} and {found[1].name}. Give one file.")
        return OscarStore(found[0]) if found else None
    return OscarStore(path) if location.is_file(".tsv") and _is_ours(path) else None


def _is_ours(path: Path) -> bool:
    with open(path, "rb") as file:
        return bool(_START.match(file.read(1 << 12)))
