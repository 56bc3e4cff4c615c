"""Where a job's files go, and the manifest that keeps one store from mixing features."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..errors import InputError, listing
from ..files import check_format_version, read_json, try_lock, write_json
from .directory import walk
from .format import FileFormat, FolderFormat
from .journal import Journal
from .shard import KEY_SPACE, Shard

FORMAT_VERSION = 1
STATE = ".vc-rcnn"
CALIBRATION, FAILURES, PUBLISHED = "int8.safetensors", "failures.json", "published.json"
_MANIFEST, _TRAINED_ON = "manifest.json", "trained_on.json"


def state_folder(path: Path, layout: FileFormat | FolderFormat) -> Path:
    if isinstance(layout, FolderFormat):
        return Path(f"{path}{layout.folders[0]}", STATE)
    return Path(f"{path}{STATE}")


def find_state_folder(path: Path) -> Path | None:
    """That of an existing store, whatever its format."""
    candidates = path / STATE, Path(f"{path}_att", STATE), Path(f"{path}{STATE}")
    return next((folder for folder in candidates if (folder / _MANIFEST).exists()), None)


def training_images(path: Path) -> list[str] | None:
    """The ids that a store's model was trained on, where the store records them."""
    state = find_state_folder(path)
    return read_json(state / _TRAINED_ON) if state and (state / _TRAINED_ON).exists() else None


class Output:
    """A store that this process may write one shard of, until it is closed."""

    def __init__(self, path: Path, layout: FileFormat | FolderFormat, shard: Shard) -> None:
        self.path, self.layout, self.shard = path, layout, shard
        self.state = state_folder(path, layout)
        self._refuse_foreign_files()
        self.state.mkdir(parents=True, exist_ok=True)
        self._locks = (self.state / "lock").open("ab")
        self._agreed = False
        with self.alone():
            is_free = try_lock(self._locks, shard.span.start, len(shard.span))
        if not is_free:
            self._locks.close()
            raise InputError(
                f"Another job is writing the same images to {path}. Let it finish, or give each "
                "job its own --shard."
            )

    def close(self) -> None:
        """The last job to leave a store that is still empty frees it for other settings."""
        with self._locks, self.alone():
            is_empty = self._agreed and not any(Journal(self.state))
            if is_empty and try_lock(self._locks, 0, KEY_SPACE):
                for name in (CALIBRATION, _TRAINED_ON, _MANIFEST):
                    (self.state / name).unlink(missing_ok=True)
            fcntl.lockf(self._locks, fcntl.LOCK_UN, KEY_SPACE)

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Wait until no other shard is changing what the shards share."""
        fcntl.lockf(self._locks, fcntl.LOCK_EX, 1, KEY_SPACE)
        try:
            yield
        finally:
            fcntl.lockf(self._locks, fcntl.LOCK_UN, 1, KEY_SPACE)

    def agree_on(self, settings: dict[str, Any], adopting: tuple[str, ...] = ()) -> dict[str, Any]:
        """Record a new job's settings, or check them against the store's and return the store's.

        For the keys in `adopting`, the store's value is taken whatever ours is.
        """
        wanted = {"format_version": FORMAT_VERSION, "format": self.layout.name, **settings}
        with self.alone():
            if not (path := self.state / _MANIFEST).exists():
                write_json(path, wanted)
            manifest = read_json(path)
        check_format_version(path, manifest["format_version"], FORMAT_VERSION)
        differences = [
            f"{key}: {manifest.get(key)} there, {wanted.get(key)} here"
            for key in manifest | wanted
            if manifest.get(key) != wanted.get(key) and key not in (*adopting, "format_version")
        ]
        if differences:
            raise InputError(
                f"{self.path} was begun with other settings, and a store must not mix features. "
                f"Repeat the first command, or give another --output.{listing(differences)}"
            )
        self._agreed = True
        return manifest

    def note_training_images(self, keys: list[str] | None) -> None:
        """So that an evaluation on these features can tell whether it has seen their labels."""
        with self.alone():
            if keys and not (self.state / _TRAINED_ON).exists():
                write_json(self.state / _TRAINED_ON, keys)

    def replace_failures(self, failures: dict[str, str]) -> dict[str, str]:
        """Set this shard's, and return those of all shards. Call it while `alone`."""
        path = self.state / FAILURES
        before = read_json(path) if path.exists() else {}
        others = {key: cause for key, cause in before.items() if not self.shard.holds(key)}
        after = others | failures
        if not after:
            path.unlink(missing_ok=True)
        elif after != before:
            write_json(path, after)
        return after

    def _refuse_foreign_files(self) -> None:
        if isinstance(self.layout, FileFormat):
            found = [str(path) for path in self.layout.paths(self.path) if path.exists()]
            ours = self.state / PUBLISHED
        else:
            folders = [f"{self.path}{suffix}" for suffix in self.layout.folders]
            firsts = ((folder, next(walk(folder, {".npy", ".npz"}), None)) for folder in folders)
            found = [f"{folder}/{name}" for folder, name in firsts if name]
            found += [folder for folder in folders if Path(folder).is_file()]
            ours = self.state / _MANIFEST
        # In this order, since another shard may be starting too: it writes its mark first.
        if found and not ours.exists():
            raise InputError(
                f"{found[0]} exists and is not this job's, so it will not be touched. Give another "
                "--output."
            )
