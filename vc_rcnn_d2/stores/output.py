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
from .shard import KEY_SPACE, Shard

FORMAT_VERSION = 1
STATE = ".vc-rcnn"
TRAINED_ON = "trained_on.json"


def state_folder(path: Path, layout: FileFormat | FolderFormat) -> Path:
    if isinstance(layout, FolderFormat):
        return Path(f"{path}{layout.folders[0]}", STATE)
    return Path(f"{path}{STATE}")


def find_state_folder(path: Path) -> Path | None:
    """That of an existing store, whatever its format."""
    candidates = path / STATE, Path(f"{path}_att", STATE), Path(f"{path}{STATE}")
    return next((folder for folder in candidates if (folder / "manifest.json").exists()), None)


def read_manifest(state: Path | None) -> dict[str, Any]:
    if state is None or not (path := state / "manifest.json").exists():
        return {}
    manifest = read_json(path)
    check_format_version(path, manifest["format_version"], FORMAT_VERSION)
    return manifest


def read_failures(state: Path) -> dict[str, str]:
    return read_json(state / "failures.json") if (state / "failures.json").exists() else {}


class Output:
    """A store that this process may write one shard of, until it is closed."""

    def __init__(self, path: Path, layout: FileFormat | FolderFormat, shard: Shard) -> None:
        self.path, self.layout, self.shard = path, layout, shard
        self.state = state_folder(path, layout)
        self._refuse_foreign_files()
        self.state.mkdir(parents=True, exist_ok=True)
        self._locks = (self.state / "lock").open("ab")
        if not try_lock(self._locks, shard.span.start, len(shard.span)):
            self.close()
            raise InputError(
                f"Another job is writing the same images to {path}. Let it finish, or give each "
                "job its own --shard."
            )

    def close(self) -> None:
        self._locks.close()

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
            manifest = read_manifest(self.state)
            if not manifest:
                write_json(self.state / "manifest.json", wanted)
                return wanted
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
        return manifest

    def note_training_images(self, keys: list[str]) -> None:
        """So that an evaluation on these features can tell whether it has seen their labels."""
        if not (self.state / TRAINED_ON).exists():
            write_json(self.state / TRAINED_ON, keys)

    def forget_settings(self) -> None:
        (self.state / "manifest.json").unlink(missing_ok=True)

    def replace_failures(self, failures: dict[str, str]) -> dict[str, str]:
        """Set this shard's, and return those of all shards. Call it while `alone`."""
        before = read_failures(self.state)
        after = {
            key: cause for key, cause in before.items() if not self.shard.holds(key)
        } | failures
        if not after:
            (self.state / "failures.json").unlink(missing_ok=True)
        elif after != before:
            write_json(self.state / "failures.json", after)
        return after

    def _refuse_foreign_files(self) -> None:
        if isinstance(self.layout, FileFormat):
            found = [str(path) for path in self.layout.paths(self.path) if path.exists()]
            ours = self.state / "published.json"
        else:
            folders = [f"{self.path}{suffix}" for suffix in self.layout.folders]
            firsts = ((folder, next(walk(folder, {".npy", ".npz"}), None)) for folder in folders)
            found = [f"{folder}/{name}" for folder, name in firsts if name]
            found += [folder for folder in folders if Path(folder).is_file()]
            ours = self.state / "manifest.json"
        # In this order, since another shard may be starting too: it writes its mark first.
        if found and not ours.exists():
            raise InputError(
                f"{found[0]} exists and is not this job's, so it will not be touched. Give another "
                "--output."
            )
