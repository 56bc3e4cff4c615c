"""Writing files whole or not at all, and reading pickles without running them."""

import fcntl
import json
import os
import pickle
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from .errors import InputError, reading

StrPath = str | os.PathLike[str]
UNFINISHED = ".unfinished"  # A suffix that no consumer's loader picks up


@contextmanager
def atomic(path: Path, scratch_folder: Path | None = None) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` once the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = (scratch_folder or path.parent) / f".{uuid.uuid4().hex}{UNFINISHED}"
    try:
        yield scratch
        with open(scratch, "rb") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(value, indent=1) + "\n")


def read_json(path: StrPath, **options: Any) -> Any:
    with reading(path, "Give the path of a complete JSON file."):
        return json.loads(Path(path).read_bytes(), **options)


def check_format_version(path: object, found: int, known: int) -> None:
    if found > known:
        raise InputError(
            f"{path} has format version {found}, and this vc_rcnn_d2 reads up to {known}. "
            "Upgrade vc_rcnn_d2."
        )


class _PlainUnpickler(pickle.Unpickler):
    _NUMPY = {"_reconstruct", "_frombuffer", "scalar"}
    _PLAIN = {
        ("_codecs", "encode"),
        ("__builtin__", "bytes"),
        ("collections", "OrderedDict"),
        ("numpy", "dtype"),
        ("numpy", "ndarray"),
    }

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("detectron2.structures.boxes", "BoxMode"):
            return int
        if module.startswith(("numpy.core.", "numpy._core.")) and name in self._NUMPY:
            return {
                "_reconstruct": np.empty(0).__reduce__()[0],
                "_frombuffer": np.empty(0).__reduce_ex__(5)[0],
                "scalar": np.float32().__reduce__()[0],
            }[name]
        if (module, name) in self._PLAIN:
            return super().find_class(module, name)
        raise pickle.UnpicklingError(
            f"it would run code, {module}.{name}; only arrays and plain values are loaded"
        )


def unpickle(file: IO[bytes]) -> Any:
    """Load arrays and plain values, Python 2's included, and refuse anything else."""
    return _PlainUnpickler(file, encoding="latin1").load()


def try_lock(file: IO[bytes], start: int = 0, length: int = 0) -> bool:
    """Lock a range of an open file against other processes, until it is closed or we die.

    Unlike flock's, such a lock is not inherited by loader workers, which may outlive a killed job.
    """
    try:
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, length, start)
    except (BlockingIOError, PermissionError):
        return False
    return True
