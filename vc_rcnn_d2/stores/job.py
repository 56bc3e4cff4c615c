"""Writing a store so that a kill loses nothing, a rerun resumes and shards need not meet.

A format with files for each image is written in place. A single file cannot survive a kill, so its
new features are kept as parts, from which the last shard to finish assembles it.
"""

import hashlib
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..errors import InputError, listing
from ..files import UNFINISHED, atomic, read_json, write_json
from .format import FileFormat, npz_bytes
from .journal import Entry, Journal, checksum
from .output import STATE, Output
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
        self._failures: dict[str, str] = {}
        self._base_width = _width(source)
        with output.alone():
            self._ours, done = self._progress()
            output.replace_failures({})
        own = [key for key in source.names if output.shard.holds(key)]
        self.total, self.pending = len(own), [key for key in own if key not in done]

    def save(self, record: Record, features: np.ndarray | None = None) -> None:
        layout = self.output.layout
        try:
            joined = self._joined(record, features)
            layout.check_record(joined)
            layout.check_rows(np.asarray(joined.features))
            if isinstance(layout, FileFormat):
                files = {_part_name(record.key): _encode_part(record, features)}
            else:
                files = layout.encode(joined)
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

    def finish(self) -> Outcome:
        self._journal.close()
        with self.output.alone():
            failed = self.output.replace_failures(self._failures)
            finished = self._progress()[1]
            done = [key for key in self.source.names if key in finished]
            remaining = sum(key not in finished and key not in failed for key in self.source.names)
            if done and not remaining and isinstance(self.output.layout, FileFormat):
                self._publish(self.output.layout, done)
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

    def _progress(self) -> tuple[set[str], set[str]]:
        """The keys whose files are ours, and those that are done from the present inputs."""
        published = self._is_published(self.source.names)
        ours, done = set(), set()
        to_recheck: dict[str, tuple[int | None, int | None, int | None]] = {}
        for entry in self._journal:
            ours.add(entry.key)
            if published or entry.is_on_disk(self._root):
                done.add(entry.key)
                to_recheck.pop(entry.key, None)
                if entry.inputs_stamp != self._stamp:
                    to_recheck[entry.key] = entry[1:4]
        changes = [
            f"image {key}: {why}"
            for key, was in to_recheck.items()
            if (why := self._change(key, *was))
        ]
        if changes:
            raise InputError(
                f"{self.output.path} was begun from other inputs, and a store must not mix "
                f"features. Give the same inputs, or another --output.{listing(changes, 5)}"
            )
        return ours, done

    def _change(
        self, key: str, boxes: int | None, base: int | None, image: int | None
    ) -> str | None:
        if key not in self.source.names:
            return f"it is not in {self.source.path}"
        try:
            now_boxes, now_base, now_image = self._inputs(self.source.read(key))
        except InputError as error:
            return str(error)
        if now_boxes != boxes or now_base != base:
            return "its boxes differ" if now_boxes != boxes else "its given features differ"
        return "its image file differs" if now_image not in (image, None) else None

    def _publication(self, layout: FileFormat, keys: Iterable[str]) -> dict[str, object]:
        sizes = [path.exists() and path.stat().st_size for path in layout.paths(self.output.path)]
        return {"images": hashlib.sha256(ascii(sorted(keys)).encode()).hexdigest(), "sizes": sizes}

    def _is_published(self, keys: Iterable[str]) -> bool:
        layout, mark = self.output.layout, self.output.state / "published.json"
        if not (isinstance(layout, FileFormat) and mark.exists()):
            return False
        return read_json(mark) == self._publication(layout, keys)

    def _publish(self, layout: FileFormat, keys: list[str]) -> None:
        mark = self.output.state / "published.json"
        if not self._is_published(keys):
            for leftover in self.output.state.glob(f".*{UNFINISHED}"):
                leftover.unlink()
            with ExitStack() as stack:
                paths = layout.paths(self.output.path)
                scratch = [stack.enter_context(atomic(path, self.output.state)) for path in paths]
                layout.write(scratch, self._assembled(keys), len(keys))
                write_json(mark, {})  # From here on the files are ours, though not yet vouched for.
            write_json(mark, self._publication(layout, keys))
        if len(keys) == len(self.source.names):  # Otherwise a rerun will need the parts.
            shutil.rmtree(self.output.state / "parts", ignore_errors=True)

    def _assembled(self, keys: list[str]) -> Iterator[Record]:
        for key in keys:
            record = self.source.read(key)
            with np.load(self._root + _part_name(key)) as part:
                record.size = tuple(part["size"].tolist()) or None
                record.image_name = part["image_name"].item() or None
                features = part.get("features")
            yield self._joined(record, features)


def _width(source: Store) -> int:
    for record in source.readable(source.names):
        if record.features is None or record.features.shape[1]:
            return 0 if record.features is None else record.features.shape[1]
    return 0


def _part_name(key: str) -> str:
    return f"{STATE}/parts/{hashlib.sha256(ascii(key).encode()).hexdigest()[:24]}"


def _encode_part(record: Record, features: np.ndarray | None) -> bytes:
    new = {} if features is None else {"features": features}
    return npz_bytes(size=record.size or (), image_name=record.image_name or "", **new)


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
