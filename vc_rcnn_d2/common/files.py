"""Writing files whole or not at all, and keeping other runs out of them."""

import fcntl
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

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


def remove_unfinished(folder: Path) -> None:
    """What `atomic` left there when its process was killed."""
    for leftover in folder.glob(f".*{UNFINISHED}"):
        leftover.unlink()


def write_bytes(path: Path, content: bytes) -> None:
    with atomic(path) as scratch:
        scratch.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(value, indent=1) + "\n")


def read_json(path: StrPath, **options: Any) -> Any:
    with reading(path, "Give the path of a complete JSON file.", RecursionError):
        return json.loads(Path(path).read_bytes(), **options)


def pin_settings(path: Path, settings: object) -> None:
    """Record what a folder's work is begun with, and refuse to go on with anything else."""
    if not path.exists():
        write_json(path, settings)
    elif read_json(path) != settings:
        raise InputError(
            f"{path.parent} was begun with other settings or data. Give another --output."
        )


def check_format_version(path: object, found: int, known: int) -> None:
    if found > known:
        raise InputError(
            f"{path} has format version {found}, and this vc_rcnn_d2 reads up to {known}. "
            "Upgrade vc_rcnn_d2."
        )


def try_lock(file: IO[bytes], start: int = 0, length: int = 0) -> bool:
    """Lock a range of an open file against other processes, until it is closed or we die.

    Unlike flock's, such a lock is not inherited by loader workers, which may outlive a killed job.
    """
    try:
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, length, start)
    except (BlockingIOError, PermissionError):
        return False
    return True


def user_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "vc_rcnn_d2")
