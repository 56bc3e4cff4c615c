"""Parquet shards with a row for each image, which Hugging Face `datasets` opens as they are."""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from ...common.errors import MISSHAPEN, reading
from ...common.sequences import batched
from ..keys import key_of_id
from ..layout import FileFormat
from ..record import Record
from ..registry import Location, register_format, register_source
from ..store import Store

IMAGES_PER_SHARD = 2000  # 300 MB with 36 boxes
_IMAGES_PER_GROUP = 4  # One image cannot be read without the rest of its row group.
_REMEDY = "Give whole Parquet files with the columns id, and features or boxes."


class ParquetStore(Store):
    kind, damage = "parquet", MISSHAPEN

    def __init__(self, path: Path) -> None:
        from pyarrow import parquet  # Slow to import

        super().__init__(path)
        self._shards = sorted(path.glob("*.parquet")) if path.is_dir() else [path]
        self._places: dict[str, tuple[Path, int, int]] = {}
        self._footers: dict[Path, Any] = {}
        self._last: tuple[object, Any] = None, None
        for shard in self._shards:
            with reading(shard, _REMEDY, *MISSHAPEN), parquet.ParquetFile(shard) as file:
                columns = file.schema_arrow.names
                wanted = ["id" if "id" in columns else "image_id", *{"file_name"} & {*columns}]
                listed = file.read(wanted, use_threads=False).to_pylist()
                counts = (file.metadata.row_group(at).num_rows for at in range(file.num_row_groups))
                places = ((at, row) for at, count in enumerate(counts) for row in range(count))
                for image, place in zip(listed, places, strict=True):
                    self._add(key := key_of_id(image[wanted[0]]), image.get("file_name"))
                    self._places[key] = shard, *place

    def load(self, key: str, with_features: bool) -> Record:
        shard, group, row = self._places[key]
        image = self._group(shard, group, with_features).slice(row, 1)
        own = {name: image[name][0] for name in image.column_names if image[name][0].is_valid}
        boxes, features = (
            _matrix(own[name]) if name in own else None for name in ("boxes", "features")
        )
        record = Record(key, boxes, features)
        if "width" in own:
            record.size = own["width"].as_py(), own["height"].as_py()
        return record

    def _group(self, shard: Path, group: int, with_features: bool) -> Any:
        from pyarrow import parquet

        wanted, (last, table) = (shard, group, with_features), self._last
        if last != wanted:
            # No threads, which a forked process would wait for in vain.
            with parquet.ParquetFile(
                shard, metadata=self._footers.get(shard), pre_buffer=False
            ) as file:
                self._footers[shard] = file.metadata
                names = {"boxes", "width", "height", *["features"] * with_features}
                table = file.read_row_group(
                    group, sorted(names & {*file.schema_arrow.names}), use_threads=False
                )
            self._last = wanted, table
        return table

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_footers": {}, "_last": (None, None)}

    def files(self) -> Iterable[Path]:
        return self._shards


def _matrix(cell: Any) -> np.ndarray:
    rows = cell.values
    width = getattr(rows.type, "list_size", None) or (len(rows[0]) if len(rows) else 0)
    return (
        rows.flatten().to_numpy(zero_copy_only=False).reshape(len(rows), width).astype(np.float32)
    )


def _column(matrices: list[np.ndarray], dtype: type) -> Any:
    import pyarrow as pa

    values: np.ndarray = np.concatenate(matrices).astype(dtype)
    rows = pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
    return pa.ListArray.from_arrays(np.cumsum([0, *map(len, matrices)], dtype=np.int32), rows)


def _table(records: list[Record], dtype: type) -> Any:
    import pyarrow as pa

    boxes, features, widths, heights = zip(*(record.complete() for record in records), strict=True)
    columns = {
        "id": pa.array([record.key for record in records], pa.string()),
        "file_name": pa.array([record.image_name for record in records], pa.string()),
        "width": pa.array(widths, pa.int32()),
        "height": pa.array(heights, pa.int32()),
        "boxes": _column(list(boxes), np.float32),
        "features": _column(list(features), dtype),
    }
    return pa.table(columns)


def _write(dtype: type, paths: Sequence[Path], records: Iterable[Record], count: int) -> None:
    from pyarrow import parquet

    remaining, shards = iter(records), -(-count // IMAGES_PER_SHARD)
    for shard in range(shards):
        tables = (
            _table(own, dtype)
            for own in batched(islice(remaining, IMAGES_PER_SHARD), _IMAGES_PER_GROUP)
        )
        first, name = next(tables), f"part-{shard:05}-of-{shards:05}.parquet"
        plain = {"use_dictionary": False, "write_statistics": False, "compression": "none"}
        with (
            open(paths[0] / name, "wb") as file,
            parquet.ParquetWriter(file, first.schema, **plain) as writer,
        ):
            for table in chain([first], tables):
                writer.write_table(table)


for _name, _dtype in {"parquet": np.float32, "parquet-fp16": np.float16}.items():
    register_format(
        FileFormat(
            name=_name,
            open=ParquetStore,
            suffixes=(".parquet",),
            write=partial(_write, _dtype),
            needs=("boxes", "size"),
            dtype=_dtype,
            is_folder=True,
            keeps_keys=True,
        )
    )


@register_source("a .parquet file, or a folder of them")
def _recognise(location: Location) -> Store | None:
    is_ours = location.is_file(".parquet") or any(location.path.glob("*.parquet"))
    return ParquetStore(location.path) if is_ours else None
