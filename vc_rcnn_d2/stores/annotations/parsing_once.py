"""Keeping a large file's table in the user's cache, so that a job array parses it only once."""

import fcntl
import hashlib
import json
import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np

from ...common.files import atomic, user_cache, write_text
from .table import Parsed, Table

LARGE = 32 << 20
_VERSION = 1  # Raise it whenever a reader would give another table.


def parsed_once(files: Sequence[Path], parse: Callable[[], Table]) -> Parsed:
    """`parse()`, or what it gave when `files` were last as they are now."""
    facts = [(one.st_size, one.st_mtime_ns, one.st_ctime_ns) for one in map(os.stat, files)]
    if sum(size for size, *_ in facts) < LARGE:
        return parse().finished()
    name = hashlib.sha256(ascii([file.resolve() for file in files]).encode()).hexdigest()[:16]
    folder, stamp = user_cache() / "sources" / name, repr((_VERSION, facts))
    with ExitStack() as stack:
        with suppress(OSError, ValueError):  # Whatever is wrong with the cache, the file is there.
            folder.mkdir(parents=True, exist_ok=True)
            fcntl.lockf(stack.enter_context(open(folder / "lock", "wb")), fcntl.LOCK_EX)
            if (folder / "stamp").read_text() == stamp:
                return _load(folder)
        parsed = parse().finished()
        with suppress(OSError):
            _save(folder, parsed, stamp)
    return parsed


def _load(folder: Path) -> Parsed:
    """The arrays are mapped, so jobs on one machine share them."""
    arrays = {file.stem: np.asarray(np.load(file, "r")) for file in folder.glob("*.npy")}
    plain = json.loads((folder / "rest.json").read_bytes())
    if sorted(arrays) != plain.pop("arrays"):
        raise ValueError("an array is missing")
    return Parsed(arrays, **plain)


def _save(folder: Path, parsed: Parsed, stamp: str) -> None:
    (folder / "stamp").unlink(missing_ok=True)
    for name, values in parsed.arrays.items():
        with atomic(folder / f"{name}.npy") as scratch, open(scratch, "wb") as file:
            np.save(file, values)
    write_text(folder / "rest.json", json.dumps(vars(parsed) | {"arrays": sorted(parsed.arrays)}))
    write_text(folder / "stamp", stamp)
