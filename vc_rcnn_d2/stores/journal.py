"""A job's account of what it has written, and from which inputs.

An entry is appended before its files take their names. So a file with no entry is not ours, and an
entry whose files are missing, or of another size, is work still to do.
"""

import json
import os
import time
import uuid
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np


class Entry(NamedTuple):
    key: str
    boxes: int | None  # Checksums of the inputs
    base_features: int | None
    image_bytes: int | None
    files: dict[str, int]  # Sizes, by what follows the output's path
    inputs_stamp: str  # While this is unchanged, the inputs need not be read again.

    def is_on_disk(self, root: str) -> bool:
        try:
            return all(os.stat(root + name).st_size == size for name, size in self.files.items())
        except FileNotFoundError:
            return False


def checksum(array: np.ndarray | None) -> int | None:
    return None if array is None else zlib.crc32(np.ascontiguousarray(array).data)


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
        """Oldest first."""
        for path in sorted(self._folder.glob("*.jsonl")):
            with open(path, "rb") as lines:
                for line in lines:
                    try:
                        entry = Entry(*json.loads(line))
                    except ValueError:
                        continue  # Cut short by a kill or a full disk, before its files existed.
                    yield entry

    def close(self) -> None:
        if self._own is not None:
            with suppress(OSError):  # A full disk has been reported by `append` already.
                self._own.close()
