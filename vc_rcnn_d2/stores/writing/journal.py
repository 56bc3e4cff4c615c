"""A job's account of what it has written, and from which inputs.

An entry is appended before its files take their names. So a file with no entry is not ours, and an
entry whose files are missing, or of another size, is work still to do.
"""

import base64
import json
import os
import time
import uuid
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from ..provenance import Provenance
from . import migration

Place = tuple[str, int]  # A journal file, and a line's offset in it


class Entry(NamedTuple):
    """One line of the journal, in plain values. With no `files`, the image is no longer wanted."""

    key: str
    files: dict[str, list[int]]  # Each one's size and checksum, by what follows the output's path
    inputs_stamp: str  # While this is unchanged, the inputs need not be read again.
    rows: int | None = None  # The checksum of the features
    image_name: str | None = None
    image_stamp: int | None = None  # While this is unchanged, the picture need not be hashed again.
    frame_was_stated: bool = False
    # The rest spells a `Provenance`, whose model is in the manifest.
    image: str | None = None
    frame: list[int] | None = None
    boxes: str | None = None
    base_features: int | None = None
    boxes_checksum: int | None = None
    image_bytes: int | None = None  # All that format version 1 kept of the picture

    def with_provenance(self, made_from: Provenance) -> "Entry":
        boxes = made_from.boxes
        return self._replace(
            image=made_from.image,
            frame=list(made_from.frame) if made_from.frame else None,
            boxes=None
            if boxes is None
            else base64.b64encode(boxes.astype("<f4").tobytes()).decode(),
            base_features=made_from.base_features,
            boxes_checksum=made_from.boxes_checksum if boxes is None else None,
        )

    def provenance(self, model: str | None = None) -> Provenance:
        frame = (self.frame[0], self.frame[1]) if self.frame else None
        boxes = None
        if self.boxes is not None:
            boxes = np.frombuffer(base64.b64decode(self.boxes), "<f4").reshape(-1, 4).copy()
        return Provenance(self.image, frame, boxes, model, self.base_features, self.boxes_checksum)

    def is_on_disk(self, root: str) -> bool:
        try:
            return all(os.stat(root + name).st_size == own[0] for name, own in self.files.items())
        except FileNotFoundError:
            return False


def _parse(line: bytes) -> Entry:
    values = json.loads(line)
    return Entry(*values) if isinstance(values[1], dict) else Entry(**migration.entry(values))


class Journal:
    """Each process appends to a file of its own, which is safe on network file systems too."""

    def __init__(self, state: Path) -> None:
        self._folder = state / "journal"
        self._own: IO[str] | None = None

    def append(self, entry: Entry) -> None:
        if self._own is None:
            self._folder.mkdir(exist_ok=True)
            name = f"{time.time_ns()}-{uuid.uuid4().hex[:8]}.jsonl"
            self._own = (self._folder / name).open("x", buffering=1)
        self._own.write(json.dumps(entry, separators=(",", ":")) + "\n")

    def __iter__(self) -> Iterator[Entry]:
        """Oldest first. A later entry for an image replaces the earlier ones."""
        return (entry for _, entry in self.with_places())

    def with_places(self) -> Iterator[tuple[Place, Entry]]:
        for path in sorted(map(str, self._folder.glob("*.jsonl"))):
            offset = 0
            with open(path, "rb") as lines:
                for line in lines:
                    # A line cut short by a kill or a full disk came before its files existed.
                    with suppress(ValueError):
                        yield (path, offset), _parse(line)
                    offset += len(line)

    @staticmethod
    def entry_at(place: Place) -> Entry:
        with open(place[0], "rb") as lines:
            lines.seek(place[1])
            return _parse(lines.readline())

    def close(self) -> None:
        if self._own is not None:
            with suppress(OSError):  # A full disk has been reported by `append` already.
                self._own.close()
