"""MCAN's and OpenVQA's <id>.npz, with x as (D, N); their extractor's, with x as (N, D)."""

import zipfile
from contextlib import suppress

import numpy as np

from ...common.errors import InputError
from ..directory import DirectoryStore
from ..keys import integer_id
from ..layout import FolderFormat, npz_bytes
from ..record import Record
from ..registry import Location, register_format, register_source
from ..store import Store

GRIDS = {"feat", "z"}  # What the captioning format calls its array


class NpzStore(DirectoryStore):
    kind = "npz"

    def load(self, key: str, with_features: bool) -> Record:
        with np.load(self.file_of(key)) as arrays:
            record = Record(key, boxes=arrays["bbox"])
            if "image_w" in arrays:
                record.size = arrays["image_w"].item(), arrays["image_h"].item()
            if with_features and "x" in arrays:
                x, rows = arrays["x"], len(arrays["bbox"])
                if x.shape == (rows, rows) and rows > 1:
                    raise ValueError("x is square, so either axis could be the boxes")
                record.features = x if len(x) == rows else x.T
        return record


def _encode(record: Record) -> dict[str, bytes]:
    boxes, features, width, height = record.complete()
    content = npz_bytes(
        x=features.T, bbox=boxes, image_w=width, image_h=height, num_bbox=len(boxes)
    )
    return {f"/{integer_id(record.key)}.npz": content}


register_format(FolderFormat(name="npz", encode=_encode, needs=("boxes", "size"), integer_ids=True))


def archive_members(location: Location) -> set[str]:
    """The arrays' names in the folder's first whole .npz. A damaged one is reported later."""
    archives = [name for name in location.arrays if name.lower().endswith(".npz")]
    if 0 < len(archives) < len(location.arrays):
        raise InputError(
            f"{location.path} holds both .npy and .npz files. Give one store's folder."
        )
    for name in archives:
        with suppress(zipfile.BadZipFile), zipfile.ZipFile(location.path / name) as archive:
            return {member.removesuffix(".npy") for member in archive.namelist()}
    return set()


@register_source("a folder of .npz files")
def _recognise(location: Location) -> Store | None:
    members = archive_members(location)
    is_ours = "bbox" in members and not members & GRIDS
    return NpzStore(location.path, location.arrays) if is_ours else None
