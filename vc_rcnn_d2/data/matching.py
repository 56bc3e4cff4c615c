"""Finding each record's picture among the user's folders, and never against what its name says."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from ..common.errors import InputError, listing
from ..stores.annotations.splits import split_of
from ..stores.directory import walk
from ..stores.keys import (
    PICTURE_SUFFIXES,
    RARE_SUFFIXES,
    key_of_name,
    trailing_number,
    without_image_suffix,
)

_Parts = tuple[str, ...]
_FOREIGN = re.compile(r"[/\\]|[A-Za-z]:[/\\]|\w+://")  # An absolute path, or an address


class _Candidate(NamedTuple):
    closeness: tuple[int, bool, bool]  # Parts shared with the name; the same suffix; the same text
    path: str

    @property
    def kind(self) -> tuple[str, str]:
        return self.path.rpartition("/")[0], _suffix(self.path)


class ImageFolders:
    def __init__(self, folders: Sequence[Path]) -> None:
        self.folders = [os.path.abspath(folder) for folder in folders]
        self._by_stem: dict[str, tuple[tuple[str, str], ...]] = {}
        self._stems_by_number: dict[int, tuple[str, ...]] = {}
        self._subfolders: dict[str, set[str]] = {}
        for folder in self.folders:
            if not os.path.isdir(folder):
                raise InputError(f"{folder} is not a folder. Give the folder of the images.")
            for name in walk(folder, PICTURE_SUFFIXES):
                stem = _parts(name)[-1]
                self._by_stem[stem] = (*self._by_stem.get(stem, ()), (folder, name))
        self._all = [found for same_stem in self._by_stem.values() for found in same_stem]
        for stem, found in list(self._by_stem.items()):
            if os.path.splitext(stem)[1] in RARE_SUFFIXES:  # Unless a usual picture has that stem
                self._by_stem.setdefault(os.path.splitext(stem)[0], found)
        for stem in self._by_stem:
            # A stem that is just its number needs no entry.
            if (number := trailing_number(stem)) is not None and stem != str(number):
                self._stems_by_number[number] = (*self._stems_by_number.get(number, ()), stem)

    def __iter__(self) -> Iterator[tuple[str, str]]:
        """Every image, as its folder and its name within it."""
        return iter(self._all)

    def match(self, names: Mapping[str, str | None], source: object) -> dict[str, str]:
        """The path of each key's image, where there is one. `names` is a store's."""
        found = self._by_names({key: name for key, name in names.items() if name})
        found |= {key: self._by_id(key) for key, name in names.items() if not name}
        ambiguous = [
            f"{key}: {' or '.join(paths[:3])}" for key, paths in found.items() if paths[1:]
        ]
        if ambiguous:
            raise InputError(
                f"Some records of {source} match several images. Give narrower image folders, or "
                f"remove the copies.{listing(ambiguous)}"
            )
        matched = {key: found[key][0] for key in names if found[key]}
        if not matched:
            wanted = [
                (name or f"id {key}") + self.hint(name) for key, name in islice(names.items(), 3)
            ]
            raise InputError(
                f"No record of {source} matches an image in {', '.join(self.folders)}. Give the "
                f"folder that holds these:{listing(wanted, 3)}"
            )
        return matched

    def hint(self, name: str | None) -> str:
        """For a name that matched nothing: the files of that name in other folders."""
        namesakes = self._by_stem.get(_parts(_readings(name)[-1])[-1], ()) if name else ()
        paths = " and ".join(map("/".join, namesakes[:3]))
        return f" (there is {paths}, which may be another picture)" if paths else ""

    def _by_names(self, names: Mapping[str, str]) -> dict[str, list[str]]:
        closest, passed_over = {}, set()
        for key, name in names.items():
            readings = _readings(name)
            candidates = next(filter(None, (self._candidates(one, key) for one in readings)), [])
            candidates = candidates or next(filter(None, map(self._moved, readings)), [])
            best = max((one.closeness for one in candidates), default=None)
            closest[key] = [one for one in candidates if one.closeness == best]
            passed_over |= {one.kind for one in candidates if one.closeness != best}
        # Files that lie beside other records' own pictures are masks, thumbnails or another split.
        found = {
            key: _distinct(
                [one.path for one in own if one.closeness[2] or one.kind not in passed_over]
            )
            for key, own in closest.items()
        }
        _yield_to_closer_names(found, names)
        return found

    def _candidates(self, name: str, key: str) -> list[_Candidate]:
        """Paths that agree with `name` wherever both have a folder."""
        wanted, spelled, suffix = _parts(name), name.replace("\\", "/"), _suffix(name)
        candidates = []
        for folder, own in self._by_stem.get(wanted[-1]) or self._respelled(wanted[-1], key):
            path, depth = f"{folder}/{own}", own.count("/") + 1
            shared = 1 + _shared_end(wanted[:-1], _parts(path)[:-1]) if wanted[1:] else 1
            same_suffix = suffix in ("", _suffix(own))
            # A file of another type, in a subfolder that the name does not have, is another thing.
            if shared < (min(len(wanted), depth) if same_suffix else depth):
                continue
            if shared < len(wanted) and self._is_elsewhere(wanted[-shared - 1], path, shared):
                continue
            same_file_name = own.rpartition("/")[2] == spelled.rpartition("/")[2]
            candidates.append(_Candidate((shared, same_file_name, own == spelled), path))
        return candidates

    def _moved(self, name: str) -> list[_Candidate]:
        """Another machine's folders mean nothing, unless they name a split or one of ours."""
        wanted = _parts(name)
        if not _FOREIGN.match(name) or os.path.exists(name):
            return []
        candidates = []
        for folder, own in self._by_stem.get(wanted[-1], ()):
            path = f"{folder}/{own}"
            theirs, ours = (
                {*map(split_of, parts[-3:-1])} - {None} for parts in (wanted, _parts(path))
            )
            is_other = (theirs and ours and theirs != ours) or (
                wanted[1:] and self._is_elsewhere(wanted[-2], path, 1)
            )
            if _suffix(own) == _suffix(name) and not is_other:
                candidates.append(_Candidate((0, True, False), path))
        return candidates

    def _is_elsewhere(self, named: str, path: str, levels_up: int) -> bool:
        """Whether the folder that a name has, and `path` lacks, exists and so was not renamed."""
        instead = path.rsplit("/", levels_up)[0]
        if instead not in self._subfolders:
            self._subfolders[instead] = _subfolders(instead) | _subfolders(os.path.dirname(instead))
        nearby = self._subfolders[instead]
        return named in nearby or any(named == _parts(folder)[-1] for folder in self.folders)

    def _respelled(self, stem: str, key: str) -> list[tuple[str, str]]:
        """A name that just spells its id may gain or lose zeros and COCO's prefix."""
        if _bare_number(stem) != key:
            return []
        stems = [own for own in self._stems_of(key) if _bare_number(own) == key]
        stems = [own for own in stems if own.isdigit() or stem.isdigit()]
        return [found for own in stems for found in self._by_stem.get(own, ())]

    def _stems_of(self, number: str) -> _Parts:
        return str(int(number)), *self._stems_by_number.get(int(number), ())

    def _by_id(self, key: str) -> list[str]:
        if not (key.isascii() and key.isdigit()):
            return self._by_names({key: key})[key]
        found = (one for stem in self._stems_of(key) for one in self._by_stem.get(stem, ()))
        return _distinct(list(map("/".join, found)))


def _yield_to_closer_names(found: dict[str, list[str]], names: Mapping[str, str]) -> None:
    """Where a/1.jpg and b/1.jpg both led to one file, it belongs to at most one of them."""
    claims = defaultdict(list)
    for key, paths in found.items():
        if len(paths) == 1:
            claims[paths[0]].append(key)
    for path, keys in claims.items():
        if len({names[key] for key in keys}) > 1:
            for key in keys:
                if not path.endswith("/" + names[key].replace("\\", "/")):
                    found[key] = []


def _readings(name: str) -> list[str]:
    """As written; without an address's query; and percent-decoded too."""
    if not set(name) & set("%?#"):
        return [name]
    # Label Studio names a local file in the query itself.
    bare = re.split("[?#]", re.sub(r"^.*/local-files/?\?d=", "/", name))[0]
    return list(dict.fromkeys([name, unquote(name), bare, unquote(bare)]))


def _parts(name: str) -> _Parts:
    text = unicodedata.normalize("NFC", without_image_suffix(name))  # macOS writes é as two signs.
    parts = text.replace("\\", "/").casefold().split("/")
    return tuple(part for part in parts if part not in ("", ".", "..")) or ("",)


def _suffix(name: str) -> str:
    return name[len(without_image_suffix(name)) :].lower()


def _bare_number(stem: str) -> str | None:
    key = key_of_name(stem)
    return str(int(key)) if key.isascii() and key.isdigit() else None


def _subfolders(folder: str) -> set[str]:
    return {name.casefold() for name in next(os.walk(folder or "/"), ("", [], []))[1]}


def _shared_end(one: _Parts, other: _Parts) -> int:
    return len(os.path.commonprefix([one[::-1], other[::-1]]))


def _distinct(paths: list[str]) -> list[str]:
    """Overlapping folders and links may show one file twice."""
    return paths if len(paths) < 2 else list({os.path.realpath(p): p for p in paths}.values())
