"""The pickled dictionary for each image that MMF and ViLBERT keep, in .npy files and in LMDB."""

import base64
import io
import pickle
from typing import Any

import numpy as np
from numpy.lib import format as npy_format

from ...common.pickles import unpickle
from ..record import Record

_EXTRAS = ("objects", "cls_prob")


def load_npy(path: str) -> dict[str, Any]:
    """`np.load(path, allow_pickle=True).item()`, without running code."""
    with open(path, "rb") as file:
        npy_format.read_magic(file)
        npy_format.read_array_header_1_0(file)
        return unpickle(file).item()


def npy_bytes_of(entry: dict[str, Any]) -> bytes:
    buffer = io.BytesIO()
    npy_format.write_array_header_1_0(buffer, {"descr": "|O", "fortran_order": False, "shape": ()})
    return buffer.getvalue() + pickled(np.array(entry, dtype=object))


def pickled(value: object) -> bytes:
    # MMF pins NumPy 1, which knows this module only by its old name. NumPy 2 knows both.
    return pickle.dumps(value, protocol=3).replace(
        b"cnumpy._core.multiarray\n", b"cnumpy.core.multiarray\n"
    )


def record_of(key: str, entry: dict[str, Any]) -> Record:
    """The arrays' shapes count: `num_boxes` leaves out the boxes that scored zero."""
    boxes, features = entry["bbox" if "bbox" in entry else "boxes"], entry.get("features")
    if isinstance(boxes, str | bytes):  # The older ViLBERT has them in base64.
        boxes = np.frombuffer(base64.b64decode(boxes), "<f4").reshape(-1, 4)
        features = np.frombuffer(base64.b64decode(entry["features"]), "<f4").reshape(len(boxes), -1)
    width, height = (
        entry.get(f"image_{side}", entry.get(f"image_{side[0]}")) for side in ("width", "height")
    )
    extras = {name: np.asarray(entry[name]) for name in _EXTRAS if entry.get(name) is not None}
    return Record(
        key, boxes, features, (width, height) if width and height else None, extras=extras
    )


def entry_of(record: Record) -> dict[str, Any]:
    """All but the features."""
    boxes, _, width, height = record.complete()
    entry = {"bbox": boxes, "num_boxes": len(boxes), "image_width": width, "image_height": height}
    return entry | {name: record.extras[name] for name in _EXTRAS if name in record.extras}
