"""What an image's rows were made from, and the one check that two accounts of that agree."""

import hashlib
import zlib
from collections.abc import Mapping
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from ..common.errors import InputError, reading
from ..common.files import StrPath

# Allows for boxes that went through a JSON file as x, y, width and height to two decimals.
_SAME_BOX_PIXELS = 0.02


class Provenance(NamedTuple):
    """None is unknown, as in other people's stores, and contradicts nothing."""

    image: str | None = None  # `content_hash` of the picture's file
    frame: tuple[int, int] | None = None  # The width and height that the boxes are measured in
    boxes: np.ndarray | None = None  # float32 (N, 4): x1, y1, x2, y2
    model: str | None = None  # The fingerprint of the weights and their settings
    base_features: int | None = None  # `checksum` of the columns that were given, not computed
    boxes_checksum: int | None = None  # All that format version 1 kept of the boxes

    def filled_from(self, other: "Provenance") -> "Provenance":
        """Ours, with each unknown taken from `other`."""
        values: list[Any] = [b if a is None else a for a, b in zip(self, other, strict=True)]
        return Provenance(*values)

    def with_image(self, path: str) -> "Provenance":
        """Rows that are about to be made from this picture may only extend rows that were."""
        seen = Provenance(image=content_hash(path))
        if self.image is not None:
            check_same({"the given store": self, path: seen}, "Give that store's own pictures.")
        return self._replace(image=seen.image)

    def digest(self) -> str:
        """A name under which rows can be kept, and found again by whatever has the same origin."""
        boxes = b"" if self.boxes is None else self.boxes.astype("<f4").tobytes()
        rest = ascii(tuple(self._replace(boxes=None))).encode()
        return hashlib.sha256(rest + boxes).hexdigest()[:24]

    def of_regions(self) -> "Provenance":
        """What the features of different models must share in order to stand side by side."""
        return Provenance(self.image, self.frame, self.boxes, boxes_checksum=self.boxes_checksum)


def check_same(accounts: Mapping[str, Provenance], remedy: str) -> None:
    """Raise unless all `accounts`, each named by where it comes from, can be of the same rows."""
    for (here, one), (there, other) in combinations(accounts.items(), 2):
        if difference := _difference(one, other):
            raise InputError(f"{difference} between {here} and {there}. {remedy}".strip())


def _difference(one: Provenance, other: Provenance) -> str | None:
    def differ(a: object, b: object) -> bool:
        return a is not None and b is not None and a != b

    if one.boxes is None or other.boxes is None:
        if differ(_boxes_checksum(one), _boxes_checksum(other)):
            return "The boxes differ"
    elif len(one.boxes) != len(other.boxes):
        return f"The number of boxes differs, {len(one.boxes)} against {len(other.boxes)},"
    elif (moved := np.abs(one.boxes - other.boxes) > _SAME_BOX_PIXELS).any():
        return f"Box {moved.any(1).argmax()} differs"
    if differ(one.frame, other.frame):
        return f"The image's size differs, {one.frame} against {other.frame},"
    if differ(one.image, other.image):
        return "The image file differs"
    if differ(one.model, other.model):
        return "The model differs"
    return "The given features differ" if differ(one.base_features, other.base_features) else None


def _boxes_checksum(known: Provenance) -> int | None:
    return known.boxes_checksum if known.boxes is None else checksum(known.boxes)


def checksum(array: np.ndarray | None) -> int | None:
    """CRC-32 of the values, in row-major order."""
    return None if array is None else zlib.crc32(np.ascontiguousarray(array).data)


def content_hash(path: StrPath) -> str:
    """The first 16 digits of the file's SHA-256, so that a renamed copy has the same."""
    digest = hashlib.sha256()
    with reading(path, "Put the picture there."), open(path, "rb", buffering=0) as file:
        while block := file.read(1 << 16):
            digest.update(block)
    return digest.hexdigest()[:16]
