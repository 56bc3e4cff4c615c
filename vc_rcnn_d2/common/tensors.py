"""Saving tensors whole or not at all."""

from pathlib import Path
from typing import Any

import torch

from .files import atomic


def save_tensors(path: Path, content: dict[str, Any]) -> None:
    with atomic(path) as scratch, open(scratch, "wb") as file:
        try:
            torch.save(content, file)
        except RuntimeError as error:  # torch hides a full disk behind its own error.
            raise OSError(f"{path} could not be written ({error.__context__ or error})") from error
