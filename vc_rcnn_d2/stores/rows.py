"""Arrays kept under their provenance, in shards that many jobs may add to."""

import os
import uuid
import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from ..common.errors import InputError, reading
from ..common.files import read_json, write_bytes, write_json

DTYPE = np.dtype("<f2")


class RowCache:
    """NAME.rows holds float16 arrays end to end, and NAME.json, written after it, says where."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._places: dict[str, tuple[str, int, int, int]] = {}  # Shard, start, end, checksum
        self._indexed: set[Path] = set()
        self.refresh()

    def __contains__(self, digest: str) -> bool:
        return digest in self._places

    def refresh(self) -> None:
        """Take in what other processes have added."""
        for index in sorted(set(self.folder.glob("*.json")) - self._indexed):
            shard, spans = index.with_suffix(".rows"), read_json(index)
            if shard.exists() and shard.stat().st_size == max(end for _, end, _ in spans.values()):
                name = str(shard)
                self._places |= {digest: (name, *span) for digest, span in spans.items()}
            self._indexed.add(index)

    def add(self, arrays: Mapping[str, np.ndarray]) -> None:
        """One more shard, whole or not at all. The keys are those of `Provenance.digest`."""
        content, spans = bytearray(), {}
        for digest, array in arrays.items():
            own = array.astype(DTYPE).tobytes()
            spans[digest] = len(content), len(content) + len(own), zlib.crc32(own)
            content += own
        shard = self.folder / f"{uuid.uuid4().hex}.rows"
        write_bytes(shard, bytes(content))
        write_json(shard.with_suffix(".json"), spans)
        self._places |= {digest: (str(shard), *span) for digest, span in spans.items()}

    def read(self, digest: str) -> np.ndarray:
        """Flat. Neither memory nor open files grow with the cache.

        Mapping the shard is slower: each fault reads its surroundings too, under Python's lock.
        """
        shard, start, end, written = self._places[digest]
        with (
            reading(shard, "Run again, which pools what is missing."),
            open(shard, "rb", 0) as file,
        ):
            content = os.pread(file.fileno(), end - start, start)
        if zlib.crc32(content) != written:
            raise InputError(f"{shard} is damaged. Remove it and run again, which makes it anew.")
        return np.frombuffer(content, DTYPE)
