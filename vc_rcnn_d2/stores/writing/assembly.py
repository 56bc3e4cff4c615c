"""A format with one file for all images.

Such a file cannot survive a kill, so new features are kept as parts until all are there. To grow,
it is taken apart again first.
"""

import hashlib
import os
import shutil
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...common.errors import InputError
from ...common.files import atomic, remove_unfinished, write_json
from ..layout import FileFormat, npz_bytes
from ..record import Record
from ..store import Store
from .output import Output
from .state import PUBLISHED, STATE, read_if_there


class Assembly:
    def __init__(self, output: Output, layout: FileFormat) -> None:
        self._output, self.layout = output, layout
        self._paths, self._mark = layout.paths(output.path), output.state / PUBLISHED

    def encode_part(self, record: Record, features: np.ndarray | None) -> dict[str, bytes]:
        """What the source does not hold, named by what follows the output's path."""
        new = {} if features is None else {"features": features}
        content = npz_bytes(size=record.size or (), image_name=record.image_name or "", **new)
        return {_part_name(record.key): content}

    def read_part(self, record: Record) -> tuple[Record, np.ndarray | None]:
        """The arguments of `encode_part` again, given the source's record."""
        with np.load(f"{self._output.path}{_part_name(record.key)}") as part:
            size, name = tuple(part["size"].tolist()) or None, part["image_name"].item() or None
            return replace(record, size=size, image_name=name), part.get("features")

    def remove_parts(self) -> None:
        shutil.rmtree(self._output.state / "parts", ignore_errors=True)

    def is_published(self, keys: Iterable[str]) -> bool:
        return read_if_there(self._mark) == self._publication(keys)

    def published(self) -> Store | None:
        """The file as it was last assembled, which may hold rows whose parts are gone."""
        mark = read_if_there(self._mark)
        if not (mark and any(map(Path.exists, self.layout.files(self._output.path)[:1]))):
            return None
        if mark["sizes"] != self._publication([])["sizes"]:
            raise InputError(
                f"{self._output.path} has changed since it was written, so it will not be touched. "
                "Move it away to extract it again, or give another --output."
            )
        return self.layout.open(self._output.path)

    def publish(self, keys: Collection[str], records: Iterable[Record]) -> None:
        state = self._output.state
        remove_unfinished(state)
        replacing = self._replacing_files if self.layout.is_folder else atomic
        with ExitStack() as stack:
            scratch = [stack.enter_context(replacing(path, state)) for path in self._paths]
            self.layout.write(scratch, records, len(keys))
            write_json(self._mark, {})  # From here on the files are ours, though not vouched for.
        write_json(self._mark, self._publication(keys))

    @contextmanager
    def _replacing_files(self, folder: Path, state: Path) -> Iterator[Path]:
        """`atomic` for the format's files in a folder. Other files there are left alone."""
        shutil.rmtree(scratch := state / "assembling", ignore_errors=True)
        scratch.mkdir()
        yield scratch
        folder.mkdir(exist_ok=True)
        for old in self.layout.files(folder):
            old.unlink()
        for new in sorted(scratch.iterdir()):
            with open(new, "rb") as written:
                os.fsync(written.fileno())
            shutil.move(new, folder / new.name)
        scratch.rmdir()

    def _publication(self, keys: Iterable[str]) -> dict[str, object]:
        sizes = [
            path.exists() and path.stat().st_size for path in self.layout.files(self._output.path)
        ]
        return {"images": _digest(sorted(keys)), "sizes": sizes}


def _part_name(key: str) -> str:
    return f"{STATE}/parts/{_digest(key)[:24]}"


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()
