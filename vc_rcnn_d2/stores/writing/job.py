"""Writing a store so that a kill loses nothing, a rerun resumes and shards need not meet.

Files for each image are written in place. A single file is assembled by the last shard to finish.
"""

import os
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import starmap
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...common.errors import InputError, listing
from ...common.files import UNFINISHED
from ...common.sequences import T, with_progress
from ..layout import FileFormat, FolderFormat
from ..provenance import checksum
from ..record import Record
from ..store import Store
from .assembly import Assembly
from .inputs import Inputs
from .journal import Entry, Journal, Place
from .output import Output


class Outcome(NamedTuple):
    done: int  # By all shards
    remaining: int  # Neither done nor failed, so left to other shards
    failures: dict[str, str]  # This shard's, or those of all shards once none remain
    empty: Sequence[str] = ()  # The images that this run wrote with no rows


class Job:
    """Call `save` or `fail` for each of `pending`, then `finish`.

    The source's features, if it gives any, go before the new ones in each row.
    """

    def __init__(
        self, output: Output, source: Store, images: Mapping[str, str] | None = None
    ) -> None:
        self.output, self.source, self.inputs = output, source, Inputs(source, images or {})
        self._root = str(output.path)
        self._rechecked: set[str] = set()
        self._journal = Journal(output.state)
        layout = output.layout
        self._assembly = Assembly(output, layout) if isinstance(layout, FileFormat) else None
        self._failures: dict[str, str] = {}
        self._empty: list[str] = []
        self._base_width = _width(source)
        with output.alone():
            self._ours, done = self._take_stock()
            for key in self._ours - done - source.names.keys():
                self._journal.append(Entry(key, {}, ""))
            output.replace_failures({})
            output.note_unfinished([key for key in source.names if key not in done])
        self._was_whole = len(done) == len(source.names)
        own = [key for key in source.names if output.shard.holds(key)]
        self.total, self.pending = len(own), [key for key in own if key not in done]

    def save(self, record: Record, features: np.ndarray | None = None) -> None:
        layout = self.output.layout
        try:
            joined = self._joined(record, features)
            layout.check_record(joined)
            layout.check_rows(np.asarray(joined.features))
            if isinstance(layout, FolderFormat):
                files = layout.encode(joined)
            else:
                assert self._assembly is not None
                files = self._assembly.encode_part(replace(record, size=joined.size), features)
            for name in files:
                if record.key not in self._ours and os.path.lexists(self._root + name):
                    raise InputError(
                        f"{self._root + name} exists and is not this image's. Move it."
                    )
        except InputError as error:
            self.fail(record.key, str(error))
            return
        self._write(self.inputs.entry(record, {}, checksum(joined.features)), files)
        if joined.features is not None and not len(joined.features):
            self._empty.append(record.key)

    def _write(self, entry: Entry, files: Mapping[str, bytes]) -> None:
        account = {name: [len(content), zlib.crc32(content)] for name, content in files.items()}
        self._journal.append(entry._replace(files=account))
        for name, content in files.items():
            _write_whole(self._root + name, content)

    def fail(self, key: str, cause: str) -> None:
        self._failures[key] = cause

    def save_each(self, features_of: Callable[[str], np.ndarray | None], activity: str) -> None:
        """Do all that is pending, one image at a time."""
        for key in self.with_progress(self.pending, activity):
            try:
                self.save(self.inputs.read(key), features_of(key))
            except InputError as error:
                self.fail(key, str(error))

    def with_progress(self, steps: Iterable[T], activity: str) -> Iterable[T]:
        return with_progress(steps, activity, self.total, self.total - len(self.pending))

    def finish(self) -> Outcome:
        with closing(self._journal), self.output.alone():
            failed = self.output.replace_failures(self._failures)
            finished = self.source.names if self._was_whole else self._take_stock()[1]
            done = [key for key in self.source.names if key in finished]
            remaining = sum(key not in finished and key not in failed for key in self.source.names)
            if done and not remaining and self._assembly:
                self._publish(self._assembly, done)
            self.output.note_unfinished([key for key in self.source.names if key not in finished])
        return Outcome(len(done), remaining, self._failures if remaining else failed, self._empty)

    def _joined(self, record: Record, features: np.ndarray | None) -> Record:
        if features is not None and record.boxes is not None and len(features) != len(record.boxes):
            raise InputError(f"It has {len(record.boxes)} boxes, and {len(features)} were usable.")
        base, size, rounded = record.features, record.provenance.frame, self.output.layout.rounded
        if base is None:
            return replace(
                record, features=None if features is None else rounded(features), size=size
            )
        if len(base) and base.shape[1] != self._base_width:
            raise InputError(
                f"Its features are {base.shape[1]} wide, and others {self._base_width}."
            )
        base = base.reshape(len(base), self._base_width)  # An empty TSV row has no width.
        rows = base if features is None else np.hstack([base, features])
        return replace(record, features=rounded(rows), size=size)

    def _take_stock(self) -> tuple[set[str], set[str]]:
        """The keys whose files are ours, and those that are done from the present inputs."""
        is_published = self._published_keys()
        ours, done = set(), set()
        to_recheck: dict[str, Place] = {}
        for place, entry in self._journal.with_places():
            ours.add(entry.key)
            done.discard(entry.key)
            to_recheck.pop(entry.key, None)
            if not entry.files:
                ours.remove(entry.key)
            elif is_published(entry.key) or entry.is_on_disk(self._root):
                done.add(entry.key)
                if entry.inputs_stamp != self.inputs.stamp and entry.key not in self._rechecked:
                    to_recheck[entry.key] = place
        self._recheck(map(Journal.entry_at, to_recheck.values()))
        return ours, done

    def _published_keys(self) -> Callable[[str], bool]:
        assembly, names = self._assembly, self.source.names
        if assembly and assembly.is_published(names):
            return names.__contains__
        if assembly and (file := assembly.published()) is not None:
            return lambda key: assembly.layout.stored_key(key) in file.names
        return lambda key: False

    def _recheck(self, entries: Iterable[Entry]) -> None:
        changes = []
        for entry in entries:
            try:
                if refreshed := self.inputs.recheck(entry):
                    self._journal.append(refreshed)
                self._rechecked.add(entry.key)
            except InputError as error:
                changes.append(f"image {entry.key}: {error}")
        if changes:
            raise InputError(
                f"{self.output.path} was begun from other inputs, and a store must not mix "
                f"features. Give the same inputs, or another --output.{listing(changes, 5)}"
            )

    def _publish(self, assembly: Assembly, keys: list[str]) -> None:
        if not assembly.is_published(keys):
            self._take_apart(assembly)
            parts = (assembly.read_part(self.source.read(key)) for key in keys)
            assembly.publish(keys, starmap(self._joined, parts))
        if len(keys) == len(self.source.names):  # Otherwise a rerun will need the parts.
            assembly.remove_parts()

    def _take_apart(self, assembly: Assembly) -> None:
        """Make parts again of the rows that only the file holds, so that it can be replaced."""
        if (file := assembly.published()) is None:
            return
        places = {entry.key: place for place, entry in self._journal.with_places()}
        for entry in map(Journal.entry_at, places.values()):
            key = assembly.layout.stored_key(entry.key)
            if entry.files and key in file.names and not entry.is_on_disk(self._root):
                kept, given = file.read(key), self.source.read(entry.key)
                rows = np.asarray(kept.features)
                new = rows[:, self._base_width :] if len(rows) else self._no_rows(file)
                name = entry.image_name or given.image_name or kept.image_name
                record = replace(given, size=given.size or kept.size, image_name=name)
                self._write(entry, assembly.encode_part(record, new))

    def _no_rows(self, file: Store) -> np.ndarray:
        return np.zeros((0, max(_width(file) - self._base_width, 0)), np.float32)


def _width(source: Store) -> int:
    for record in source.readable(source.names):
        if record.features is None or record.features.shape[1]:
            return 0 if record.features is None else record.features.shape[1]
    return 0


def _write_whole(path: str, content: bytes) -> None:
    """Unlike `atomic`, this does not wait for the disk; the journal's sizes expose a power cut.

    The scratch name is fixed, so the rerun of a killed job takes its leftover away.
    """
    folder, name = os.path.split(path)
    scratch = Path(folder, f".{name}{UNFINISHED}")
    if not os.path.isdir(folder):
        os.makedirs(folder, exist_ok=True)
    try:
        scratch.write_bytes(content)
    except OSError as error:
        scratch.unlink(missing_ok=True)
        raise OSError(error.errno, error.strerror, path) from error
    scratch.replace(path)
