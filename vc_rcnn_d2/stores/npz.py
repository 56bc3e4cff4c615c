"""MCAN's and OpenVQA's <id>.npz, with x as (D, N); their extractor's, with x as (N, D)."""

import numpy as np

from .directory import DirectoryStore
from .format import FolderFormat, npz_bytes
from .keys import integer_id
from .record import Record


class NpzStore(DirectoryStore):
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


NPZ = FolderFormat(name="npz", encode=_encode, needs=("boxes", "size"), integer_ids=True)
