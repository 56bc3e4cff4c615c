"""Writing a store so that a kill loses nothing, a rerun resumes and shards need not meet.

Files for each image are written in place. A single file is assembled by the last shard to finish.
"""

import hashlib
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import chain, starmap
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from ..errors import InputError, listing
from ..files import UNFINISHED
from .assembly import Assembly
from .format import FileFormat, FolderFormat
from .journal import Entry, Journal, checksum
from .output import Output
from .record import Record, Store


class Outcome(NamedTuple):
    done: int  # By all shards
    remaining: int  # Neither done nor failed, so left to other shards
    failures: dict[str, str]  # This shard's, or those of all shards once none remain


class Job:
    """Call `save` or `fail` for each of `pending`, then `finish`.

    The source's features, if it gives any, go before the new ones in each row.
    """

    def __init__(
        self, output: Output, source: Store, images: Mapping[str, str] | None = None
    ) -> None:
        self.output, self.source, self._images = output, source, images or {}
        self._root = str(output.path)
        self._stamp = _stamp(chain(source.files(), self._images.values()))
        self._journal = Journal(output.state)
        layout = output.layout
        self._assembly = Assembly(output, layout) if isinstance(layout, FileFormat) else None
        self._failures: dict[str, str] = {}
        self._base_width = _width(source)
        with output.alone():
            self._ours, done = self._take_stock()
            output.replace_failures({})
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
                files = self._assembly.encode_part(record, features)
            for name in files:
                if record.key not in self._ours and os.path.lexists(self._root + name):
                    raise InputError(
                        f"{self._root + name} exists and is not this image's. Move it."
                    )
        except InputError as error:
            self.fail(record.key, str(error))
            return
        sizes = {name: len(content) for name, content in files.items()}
        self._journal.append(Entry(record.key, *self._inputs(record), sizes, self._stamp))
        for name, content in files.items():
            _write_whole(self._root + name, content)

    def fail(self, key: str, cause: str) -> None:
        self._failures[key] = cause

    def save_each(self, features_of: Callable[[str], np.ndarray | None], activity: str) -> None:
        """Do all that is pending, one image at a time."""
        for key in self.with_progress(self.pending, activity):
            try:
                self.save(self.source.read(key), features_of(key))
            except InputError as error:
                self.fail(key, str(error))

    def with_progress[T](self, steps: Iterable[T], activity: str) -> Iterable[T]:
        """A bar on a terminal, and a line every half minute in a log."""
        seconds = {"mininterval": 0.1 if sys.stderr.isatty() else 30, "maxinterval": 60}
        done = self.total - len(self.pending)
        return tqdm(steps, activity, self.total, initial=done, unit="image", **seconds)

    def finish(self) -> Outcome:
        self._journal.close()
        with self.output.alone():
            failed = self.output.replace_failures(self._failures)
            finished = self._take_stock()[1]
            done = [key for key in self.source.names if key in finished]
            remaining = sum(key not in finished and key not in failed for key in self.source.names)
            if done and not remaining and self._assembly:
                self._publish(self._assembly, done)
        return Outcome(len(done), remaining, self._failures if remaining else failed)

    def _joined(self, record: Record, features: np.ndarray | None) -> Record:
        base = record.features
        if base is None:
            return replace(record, features=features)
        if len(base) and base.shape[1] != self._base_width:
            raise InputError(
                f"Its features are {base.shape[1]} wide, and others {self._base_width}."
            )
        base = base.reshape(len(base), self._base_width)  # An empty TSV row has no width.
        return replace(record, features=base if features is None else np.hstack([base, features]))

    def _inputs(self, record: Record) -> tuple[int | None, int | None, int | None]:
        image = self._images.get(record.key)
        size = os.stat(image).st_size if image and os.path.exists(image) else None
        return checksum(record.boxes), checksum(record.features), size

    def _take_stock(self) -> tuple[set[str], set[str]]:
        """The keys whose files are ours, and those that are done from the present inputs."""
        published = self._assembly and self._assembly.is_published(self.source.names)
        ours, done = set(), set()
        to_recheck: dict[str, Entry] = {}
        for entry in self._journal:
            ours.add(entry.key)
            if published or entry.is_on_disk(self._root):
                done.add(entry.key)
                to_recheck.pop(entry.key, None)
                if entry.inputs_stamp != self._stamp:
                    to_recheck[entry.key] = entry
        changes = [
            f"image {key}: {why}"
            for key, entry in to_recheck.items()
            if (why := self._change(entry))
        ]
        if changes:
            raise InputError(
                f"{self.output.path} was begun from other inputs, and a store must not mix "
                f"features. Give the same inputs, or another --output.{listing(changes, 5)}"
            )
        return ours, done

    def _change(self, entry: Entry) -> str | None:
        if entry.key not in self.source.names:
            return f"it is not in {self.source.path}"
        try:
            boxes, base_features, image_bytes = self._inputs(self.source.read(entry.key))
        except InputError as error:
            return str(error)
        if boxes != entry.boxes:
            return "its boxes differ"
        if base_features != entry.base_features:
            return "its given features differ"
        return "its image file differs" if image_bytes not in (entry.image_bytes, None) else None

    def _publish(self, assembly: Assembly, keys: list[str]) -> None:
        if not assembly.is_published(keys):
            parts = (assembly.read_part(self.source.read(key)) for key in keys)
            assembly.publish(keys, starmap(self._joined, parts))
        if len(keys) == len(self.source.names):  # Otherwise a rerun will need the parts.
            assembly.remove_parts()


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


def _stamp(files: Iterable[Path | str]) -> str:
    digest = hashlib.sha256()
    for file in files:
        with suppress(OSError):
            status = os.stat(file)
            digest.update(b"%d %d %d," % (status.st_ino, status.st_size, status.st_mtime_ns))
    return digest.hexdigest()[:12]
