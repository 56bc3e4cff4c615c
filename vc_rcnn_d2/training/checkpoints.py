"""The checkpoints in a run's directory, under the names that Detectron2 gives them."""

import hashlib
from collections.abc import Callable
from pathlib import Path

from ..common.files import remove_unfinished, write_text
from ..weights import FINAL

RESULTS = "results.json"
_POINTER = "last_checkpoint"


def last_checkpoint(directory: Path) -> Path | None:
    pointer = directory / _POINTER
    named = directory / pointer.read_text().strip() if pointer.exists() else directory
    # A run may be killed between a checkpoint and its pointer.
    candidates = [named, directory / FINAL, *reversed(_periodic(directory))]
    return next((path for path in candidates if path.is_file()), None)


def keep_checkpoint(directory: Path, name: str, save: Callable[[Path], None], kept: int) -> None:
    """Save, point to the new file, and only then remove older ones."""
    remove_unfinished(directory)
    save(directory / name)
    (directory / RESULTS).unlink(missing_ok=True)  # They scored earlier weights.
    write_text(directory / _POINTER, name)
    for old in _periodic(directory)[: -max(kept, 1)]:
        if old.name != name:
            old.unlink()


def evaluation_folder(directory: Path, weights: object, data: list[str]) -> Path:
    """For the scores of other weights or other data than the run's own."""
    digest = hashlib.sha256(ascii([str(weights), *data]).encode()).hexdigest()
    return directory / "evaluations" / f"{Path(str(weights)).stem}-{digest[:8]}"


def _periodic(directory: Path) -> list[Path]:
    return sorted(directory.glob(f"model_{'[0-9]' * 7}.pth"))
