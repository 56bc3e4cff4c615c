"""A CSV file with a row for each box, read in blocks by Arrow."""

from array import array
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ...common.errors import InputError, reading
from ..formats.tsv import is_bottom_up
from ..keys import keys_of_names
from ..registry import Location, register_source
from ..store import Store
from .csv_header import Header
from .parsing_once import parsed_once
from .table import CONVENTIONS, NO_CLASS, Table
from .table_store import TableStore

_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_TRUE = {"1", "1.0", "true", "yes", "y"}
_REMEDY = "Give each row the same columns as the header, and save the file as UTF-8."
_BLOCK = 1 << 22


class CsvStore(TableStore):
    kind, origin = "CSV", "row"


def parse(path: Path, header: Header) -> Table:
    table, count = Table(), 0
    # Half the memory. Corners are float32 in the end, but sums are taken before rounding.
    table.columns |= {
        "numbers": array("f" if header.convention == "xyxy" else "d"),
        "origin": array("i"),
    }
    with reading(path, _REMEDY):
        for block in _blocks(path, header):
            _add_block(table, header, block, count)
            count += len(block[header.box[0]])
    numbers = np.frombuffer(table.columns["numbers"], table.columns["numbers"].typecode)
    # A few stray values must not decide it.
    table.is_normalised = bool(10 * np.count_nonzero(numbers > 1.1) < np.count_nonzero(numbers > 0))
    if "file" in header.columns:
        table.names = list(table.places)
        keys = keys_of_names([name.replace("\\", "/") for name in table.places])
        if len(set(keys)) < len(keys):  # As a.jpg and a.png
            keys = list(table.places)
        key_of = dict(zip(table.places, keys, strict=True))
        table.damage = {key_of[name]: cause for name, cause in table.damage.items()}
        table.places = {key: place for place, key in enumerate(keys)}
    if "label" not in header.columns:
        table.classes = []
    return table


def _blocks(path: Path, header: Header) -> Iterator[dict[int, Any]]:
    """Each wanted column as trimmed text."""
    import pyarrow as pa  # Slow to import
    from pyarrow import compute, csv

    def on_misfit(row: Any) -> str:
        is_blank = not row.text.strip(f" \t{header.delimiter}") or row.text.startswith("#")
        return "skip" if is_blank else "error"

    wanted = sorted({*header.box, *header.columns.values()})
    if wanted[-1] >= header.width:
        raise ValueError(
            f"its first row has {header.width} fields, and the header {len(header.titles)}"
        )
    names = list(map(str, range(header.width)))
    with pa.OSFile(str(path)) as file:
        reader = csv.open_csv(
            file,
            csv.ReadOptions(
                use_threads=False,
                block_size=_BLOCK,
                skip_rows=header.lines_before,
                column_names=names,
            ),
            csv.ParseOptions(
                delimiter=header.delimiter, newlines_in_values=True, invalid_row_handler=on_misfit
            ),
            csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                include_columns=list(map(str, wanted)),
            ),
        )
        for block in reader:
            yield {at: compute.utf8_trim_whitespace(block[str(at)]) for at in wanted}


def _coded(texts: Any, number_of: Callable[[str], int]) -> np.ndarray:
    """`number_of` for each text, called once for each that is distinct."""
    coded = texts.dictionary_encode()
    numbers = np.array(list(map(number_of, coded.dictionary.to_pylist())), np.int32)
    return numbers[coded.indices.to_numpy()]


def _numbers(texts: Any, header: Header) -> np.ndarray:
    """NaN where there is none. Where semicolons part the fields, a comma is the decimal mark."""
    from pyarrow import ArrowInvalid, compute

    try:
        return compute.cast(texts, "double").to_numpy()
    except ArrowInvalid:
        texts = compute.replace_substring(texts, ",", ".") if header.delimiter == ";" else texts
        is_number = compute.match_substring_regex(texts, _NUMBER)
        return compute.cast(compute.if_else(is_number, texts, "nan"), "double").to_numpy()


def _add_block(table: Table, header: Header, block: dict[int, Any], rows_before: int) -> None:
    own = {meaning: block[at] for meaning, at in header.columns.items()}
    naming = header.columns.get("file", header.columns.get("id", 0))
    numbers = np.stack([_numbers(block[at], header) for at in header.box], 1)
    count, keep = len(numbers), np.ones(len(numbers), bool)
    no_images = "", header.titles[naming].lower(), "total"  # Joined files repeat their header.
    images = _coded(
        block[naming], lambda name: -1 if name.lower() in no_images else table.place(name)
    )
    faults = {}
    for row in np.flatnonzero(np.isnan(numbers).any(1) | (images < 0)).tolist():
        written = [block[at][row].as_py() for at in header.box]
        if not block[naming][row].as_py() and not np.isnan(numbers[row]).all():
            raise ValueError(f"row {rows_before + row + 1} has a box and names no image")
        if images[row] < 0 or not any(written):  # With no box, a row only lists its image.
            keep[row] = False
        else:
            faults[row] = f"has {written}, not four numbers"
    if "image width" in own and "image height" in own:
        _add_sizes(
            table, images, [_numbers(own[f"image {side}"], header) for side in ("width", "height")]
        )

    first, kept_before = len(table.columns["image"]), keep.cumsum() - 1
    table.faults |= {first + int(kept_before[row]): cause for row, cause in faults.items()}
    columns = {
        "image": images[keep],
        "numbers": numbers[keep],
        "convention": np.full(keep.sum(), CONVENTIONS.index(header.convention)),
        "origin": rows_before + 1 + np.arange(count)[keep],
        "label": np.full(keep.sum(), table.label(NO_CLASS)),
        "crowd": np.zeros(keep.sum()),
    }
    if "label" in own:
        columns["label"] = _coded(
            own["label"].filter(keep), lambda name: table.label(name or NO_CLASS)
        )
    if "crowd" in own:
        columns["crowd"] = _coded(own["crowd"].filter(keep), lambda flag: flag.lower() in _TRUE)
    for name, values in columns.items():
        table.columns[name].frombytes(values.astype(table.columns[name].typecode).tobytes())


def _add_sizes(table: Table, images: np.ndarray, sides: list[np.ndarray]) -> None:
    stated = np.nan_to_num(np.stack([images, *sides], 1)).clip(-1, 1 << 30).astype(np.int32)
    stated = stated[(images >= 0) & (stated[:, 1:] > 0).all(1)]
    sizes = np.frombuffer(table.sizes, np.int32).reshape(-1, 2)
    new = sizes[stated[:, 0], 0] == 0
    sizes[stated[new, 0]] = stated[new, 1:]
    if len(differing := stated[(sizes[stated[:, 0]] != stated[:, 1:]).any(1), 0]):
        keys = list(table.places)
        table.damage |= {keys[place]: "its rows state two sizes" for place in differing}


@register_source("a .csv of boxes")
def _recognise(location: Location) -> Store | None:
    path = location.path
    is_text = location.is_file(".csv", ".tsv", ".txt") and not is_bottom_up(path)
    if is_text and (header := Header.find(path)):
        return CsvStore(path, parsed_once([path], lambda: parse(path, header)))
    if location.is_file(".csv"):
        raise InputError(
            f"{path} has no header that names an image and a box. Give it one such as "
            "filename,class,xmin,ymin,xmax,ymax."
        )
    return None
