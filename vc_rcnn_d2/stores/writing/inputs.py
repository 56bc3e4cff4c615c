"""What a job makes its rows from, and whether that is still what its finished rows came from."""

import hashlib
import os
from collections.abc import Mapping
from contextlib import suppress
from itertools import chain
from pathlib import Path

from ...common.errors import InputError
from ..provenance import Provenance, check_same, checksum
from ..record import Record
from ..store import Store
from .journal import Entry


class Inputs:
    """A source and its pictures. Stamps of their files spare a resume from reading them again."""

    def __init__(self, source: Store, images: Mapping[str, str]) -> None:
        self.source, self._images = source, images
        # Taken before any picture is read, so that a change during the job outdates its stamp.
        self._image_stamps = {key: _stamp(path) for key, path in images.items()}
        how_read = [
            (part.box_format, part.keyed_by, part.settings) for part in (source, *source.parts())
        ]
        digest = hashlib.sha256(repr(how_read).encode())
        for stamp in chain(map(_stamp, source.files()), self._image_stamps.values()):
            digest.update(stamp.to_bytes(8))
        self.stamp = digest.hexdigest()[:12]

    def entry(self, record: Record, files: dict[str, list[int]], rows: int | None) -> Entry:
        """The journal's account of rows made from `record`."""
        key, stated = record.key, record.size is not None
        entry = Entry(key, files, self.stamp, rows, record.image_name, self._image_stamps.get(key))
        return entry._replace(frame_was_stated=stated).with_provenance(_provenance(record))

    def read(self, key: str) -> Record:
        """The record, with its picture's hash."""
        record = self.source.read(key)
        if key in self._images:
            record.made_from = record.made_from.with_image(self._images[key])
        return record

    def recheck(self, entry: Entry) -> Entry | None:
        """Raise if the inputs have changed. Returns a new entry if that saves work next time."""
        if entry.key not in self.source.names:
            raise InputError(f"It is not in {self.source}.")
        stamp = self._image_stamps.get(entry.key)
        is_touched = bool(stamp) and stamp != entry.image_stamp  # A picture may be gone by now.
        rehash = is_touched and entry.image is not None
        record = (self if rehash else self.source).read(entry.key)
        check_same({"the store": entry.provenance(), "the inputs": _provenance(record)}, "")
        if entry.frame_was_stated and record.size is None:
            raise InputError(f"Its size was stated as {entry.frame}, and now is not.")
        if is_touched and entry.image_bytes not in (None, os.path.getsize(self._images[entry.key])):
            raise InputError("The image file differs in size.")
        return entry._replace(inputs_stamp=self.stamp, image_stamp=stamp) if rehash else None


def _provenance(record: Record) -> Provenance:
    return record.provenance._replace(base_features=checksum(record.features))


def _stamp(file: Path | str) -> int:
    """Changes with any write: unlike the modification time, `st_ctime` cannot be set back."""
    with suppress(OSError):
        status = os.stat(file)
        facts = b"%d %d %d %d" % (
            status.st_ino,
            status.st_size,
            status.st_mtime_ns,
            status.st_ctime_ns,
        )
        return int.from_bytes(hashlib.blake2s(facts, digest_size=6).digest())
    return 0
