"""What the formats with one file for each image share."""

import os
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from .keys import keys_of_names
from .store import Store


def walk(folder: str | Path, suffixes: Collection[str] | None = None) -> Iterator[str]:
    """Names relative to `folder`, through subfolders and links, without hidden files."""
    visited = set()
    for parent, subfolders, files in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(parent)) in visited:
            subfolders.clear()
            continue
        visited.add(real)
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        inner = os.path.relpath(parent, folder)
        for name in sorted(files):
            is_wanted = suffixes is None or name[name.rfind(".") :].lower() in suffixes
            if is_wanted and not name.startswith("."):
                yield name if inner == "." else f"{inner}/{name}"


class DirectoryStore(Store):
    damage: tuple[type[Exception], ...] = (RuntimeError, TypeError)  # From zipfile and np.load

    def __init__(self, path: Path, file_names: Collection[str]) -> None:
        super().__init__(path)
        stems = [name.rpartition(".")[0] for name in file_names]
        self._file_names = {}
        for key, stem, file_name in zip(keys_of_names(stems), stems, file_names, strict=True):
            self._add(key, None if stem == key else stem)
            self._file_names[key] = file_name

    def file_of(self, key: str) -> str:
        return f"{self.path}/{self._file_names[key]}"

    def keys_by_file(self) -> dict[str, str]:
        return {name: key for key, name in self._file_names.items()}

    def files(self) -> Iterable[str]:
        return map(self.file_of, self._file_names)
