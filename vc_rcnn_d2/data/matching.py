"""Finding each record's image among the user's folders: by file name, then by id."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from ..errors import InputError, listing
from ..stores.directory import walk
from ..stores.keys import IMAGE_SUFFIXES, trailing_number, without_image_suffix

_Parts = tuple[str, ...]


class ImageFolders:
    def __init__(self, folders: Sequence[Path]) -> None:
        self.folders = [os.path.abspath(folder) for folder in folders]
        self._by_stem: dict[str, tuple[tuple[str, str], ...]] = {}
        self._stems_by_number: dict[int, tuple[str, ...]] = {}
        for folder in self.folders:
            if not os.path.isdir(folder):
                raise InputError(f"{folder} is not a folder. Give the folder of the images.")
            for name in walk(folder, IMAGE_SUFFIXES):
                stem = _parts(name)[-1]
                self._by_stem[stem] = (*self._by_stem.get(stem, ()), (folder, name))
        for stem in self._by_stem:
            # A stem that is just its number needs no entry.
            if (number := trailing_number(stem)) is not None and stem != str(number):
                self._stems_by_number[number] = (*self._stems_by_number.get(number, ()), stem)

    def __iter__(self) -> Iterator[tuple[str, str]]:
        """Every image, as its folder and its name within it."""
        return (found for same_stem in self._by_stem.values() for found in same_stem)

    def match(self, names: Mapping[str, str | None], source: object) -> dict[str, str]:
        """The path of each key's image, where there is one. `names` is a store's."""
        found = {key: self._by_name(name) for key, name in names.items() if name}
        self._yield_to_closer_names(found, names)
        renamed = not any(found.values())
        for key, name in names.items():
            # Where other names match, an id such as 3 must not pick up some IMG_3.jpg.
            by_id_too = renamed or name is None or _spells_id(name, key)
            if key not in found or (found[key] == [] and by_id_too):
                found[key] = self._by_id(key)

        ambiguous = [
            f"{key}: {' or '.join(paths[:3])}" for key, paths in found.items() if paths[1:]
        ]
        if ambiguous:
            raise InputError(
                f"Some records of {source} match several images. Give narrower image folders, or "
                f"remove the copies.{listing(ambiguous)}"
            )
        matched = {key: paths[0] for key, paths in found.items() if paths and paths[0]}
        if not matched:
            wanted = [name or f"id {key}" for key, name in names.items()]
            raise InputError(
                f"No record of {source} matches an image in {', '.join(self.folders)}. Give the "
                f"folder that holds these:{listing(wanted, 3)}"
            )
        return matched

    def _by_name(self, name: str) -> list[str]:
        """Paths that agree with `name` wherever both have a folder, the closest spelling first."""
        wanted, spelled = _parts(name), name.replace("\\", "/")
        ranked = defaultdict(list)
        for folder, own in self._by_stem.get(wanted[-1], ()):
            path = f"{folder}/{own}"
            shared = _shared_end(wanted, _parts(path))
            if shared >= min(len(wanted), own.count("/") + 1):
                same_file_name = own.rpartition("/")[2] == spelled.rpartition("/")[2]
                ranked[shared, same_file_name, own == spelled].append(path)
        return _distinct(ranked[max(ranked)]) if ranked else []

    def _by_id(self, key: str) -> list[str]:
        if not (key.isascii() and key.isdigit()):
            return self._by_name(key)
        stems = str(int(key)), *self._stems_by_number.get(int(key), ())
        return _distinct(
            ["/".join(found) for stem in stems for found in self._by_stem.get(stem, ())]
        )

    @staticmethod
    def _yield_to_closer_names(
        found: dict[str, list[str]], names: Mapping[str, str | None]
    ) -> None:
        """Where a/1.jpg and b/1.jpg both led to one file, it belongs to at most one of them."""
        claims = defaultdict(list)
        for key, paths in found.items():
            if len(paths) == 1:
                claims[paths[0]].append(key)
        for path, keys in claims.items():
            if len({names[key] for key in keys}) > 1:
                for key in keys:
                    if not path.endswith("/" + str(names[key]).replace("\\", "/")):
                        found[key] = [""]  # Missing, and not to be sought by id.


def _parts(name: str) -> _Parts:
    parts = without_image_suffix(name).replace("\\", "/").casefold().split("/")
    return tuple(part for part in parts if part not in ("", ".", "..")) or ("",)


def _spells_id(name: str, key: str) -> bool:
    number = trailing_number(key)
    return number is not None and number == trailing_number(_parts(name)[-1])


def _shared_end(one: _Parts, other: _Parts) -> int:
    return len(os.path.commonprefix([one[::-1], other[::-1]]))


def _distinct(paths: list[str]) -> list[str]:
    """Overlapping folders and links may show one file twice."""
    return paths if len(paths) < 2 else list({os.path.realpath(p): p for p in paths}.values())
