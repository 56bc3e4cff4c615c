"""Where a job's files go, and the manifest that keeps one store from mixing features."""

import fcntl
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ...common.errors import InputError, listing
from ...common.files import try_lock, write_json
from ..directory import walk
from ..layout import FileFormat, FolderFormat
from . import migration
from .journal import Journal
from .shard import KEY_SPACE, Shard
from .state import (
    CALIBRATION,
    FAILURES,
    FORMAT_VERSION,
    MANIFEST,
    PUBLISHED,
    STATE,
    TRAINED_ON,
    UNFINISHED_IMAGES,
    read_if_there,
    read_manifest,
)


def state_folder(path: Path, layout: FileFormat | FolderFormat) -> Path:
    if isinstance(layout, FolderFormat):
        return Path(f"{path}{layout.folders[0]}", STATE)
    return Path(f"{path}{STATE}")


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
                for name in (CALIBRATION, TRAINED_ON, UNFINISHED_IMAGES, MANIFEST):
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

    def agree_on(
        self,
        settings: dict[str, Any],
        adopting: tuple[str, ...] = (),
        old_fingerprint: Callable[[], str | None] = lambda: None,
    ) -> dict[str, Any]:
        """Record a new job's settings, or check them against the store's and return the store's.

        For the keys in `adopting`, the store's value is taken whatever ours is. `old_fingerprint`
        gives the model's hash in format version 1.
        """
        wanted = {"format_version": FORMAT_VERSION, "format": self.layout.name, **settings}
        with self.alone():
            if not (path := self.state / MANIFEST).exists():
                write_json(path, wanted)
            stored = read_manifest(self.state)
            manifest = stored | {"format_version": FORMAT_VERSION}
            theirs = stored.get("weights_sha256", "")
            if theirs.startswith(mark := migration.OLD_FINGERPRINT) and (
                theirs == f"{mark}{old_fingerprint()}"
            ):
                manifest["weights_sha256"] = wanted["weights_sha256"]
            self._require_same(manifest, wanted, adopting)
            if manifest != stored:
                write_json(path, manifest)
        self._agreed = True
        return manifest

    def _require_same(
        self, manifest: dict[str, Any], wanted: dict[str, Any], adopting: tuple[str, ...]
    ) -> None:
        differences = [
            f"{key}: {manifest.get(key)} there, {wanted.get(key)} here"
            for key in manifest | wanted
            # The journal vouches for the given features themselves.
            if manifest.get(key) != wanted.get(key) and key not in (*adopting, "base_model")
        ]
        if differences:
            raise InputError(
                f"{self.path} was begun with other settings, and a store must not mix features. "
                f"Repeat the first command, or give another --output.{listing(differences)}"
            )

    def note_training_images(self, keys: list[str] | None) -> None:
        """So that an evaluation on these features can tell whether it has seen their labels."""
        with self.alone():
            if keys and not (self.state / TRAINED_ON).exists():
                write_json(self.state / TRAINED_ON, keys)

    def note_unfinished(self, keys: list[str]) -> None:
        """So that no command takes a part for the whole. Call it while `alone`."""
        _keep_unless_empty(self.state / UNFINISHED_IMAGES, keys)

    def replace_failures(self, failures: dict[str, str]) -> dict[str, str]:
        """Set this shard's, and return those of all shards. Call it while `alone`."""
        before = read_if_there(self.state / FAILURES) or {}
        after = {key: why for key, why in before.items() if not self.shard.holds(key)} | failures
        _keep_unless_empty(self.state / FAILURES, after)
        return after

    def _refuse_foreign_files(self) -> None:
        if isinstance(self.layout, FileFormat):
            found = [str(path) for path in self.layout.files(self.path) if path.exists()]
            ours = self.state / PUBLISHED
        else:
            folders = [f"{self.path}{suffix}" for suffix in self.layout.folders]
            firsts = ((folder, next(walk(folder, {".npy", ".npz"}), None)) for folder in folders)
            found = [f"{folder}/{name}" for folder, name in firsts if name]
            found += [folder for folder in folders if Path(folder).is_file()]
            ours = self.state / MANIFEST
        # In this order, since another shard may be starting too: it writes its mark first.
        if found and not ours.exists():
            raise InputError(
                f"{found[0]} exists and is not this job's, so it will not be touched. Give another "
                "--output."
            )


def _keep_unless_empty(path: Path, content: object) -> None:
    if not content:
        path.unlink(missing_ok=True)
    elif content != read_if_there(path):
        write_json(path, content)
