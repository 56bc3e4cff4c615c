"""The hidden folder in which a job keeps its account of a store."""

from pathlib import Path
from typing import Any

from ...common.errors import MISSHAPEN, reading
from ...common.files import check_format_version, read_json
from . import migration

FORMAT_VERSION = 2
STATE = ".vc-rcnn"
MANIFEST, TRAINED_ON, CALIBRATION = "manifest.json", "trained_on.json", "int8.safetensors"
FAILURES, PUBLISHED, UNFINISHED_IMAGES = "failures.json", "published.json", "unfinished.json"


def find_state_folder(path: Path) -> Path | None:
    """That of an existing store, whatever its format."""
    if path.is_symlink():
        path = path.resolve()
    candidates = path / STATE, Path(f"{path}_att", STATE), Path(f"{path}{STATE}")
    return next((folder for folder in candidates if (folder / MANIFEST).exists()), None)


def read_manifest(state: Path) -> dict[str, Any]:
    with reading(state / MANIFEST, "Restore it, or give another store.", *MISSHAPEN):
        stored = read_json(state / MANIFEST)
        check_format_version(state / MANIFEST, stored["format_version"], FORMAT_VERSION)
        return migration.manifest(stored)


def read_if_there(path: Path) -> Any:
    return read_json(path) if path.exists() else None


def training_images(path: Path) -> list[str] | None:
    """The ids that a store's model was trained on, where the store records them."""
    state = find_state_folder(path)
    return read_if_there(state / TRAINED_ON) if state else None
