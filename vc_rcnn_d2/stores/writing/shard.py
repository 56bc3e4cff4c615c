"""Dividing images among independent jobs."""

import zlib
from typing import NamedTuple

KEY_SPACE = 1 << 32


class Shard(NamedTuple):
    """Part `number` of `total`, as a range of the keys' checksums.

    An image's shard thus depends on its id alone, a shard can be divided again, and a lock on its
    range excludes just the jobs that overlap it.
    """

    number: int = 0
    total: int = 1

    @property
    def span(self) -> range:
        return range(*(KEY_SPACE * edge // self.total for edge in (self.number, self.number + 1)))

    def holds(self, key: str) -> bool:
        return self.total == 1 or zlib.crc32(key.encode(errors="replace")) in self.span

    def divided(self, part: int, parts: int) -> "Shard":
        return Shard(self.number * parts + part, self.total * parts)


WHOLE = Shard()
