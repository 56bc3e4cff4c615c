"""A command's last line, which names the likely next one."""

import os
import shlex
from pathlib import Path
from typing import TextIO


def shown(word: object) -> str:
    """A path below the current folder is shortened."""
    is_below = isinstance(word, Path) and word.is_absolute() and word.is_relative_to(Path.cwd())
    return os.path.relpath(str(word)) if is_below else str(word)


def suggest(*words: object, file: TextIO | None = None) -> None:
    print(f"Next: vc-rcnn {shlex.join(map(shown, words))}", file=file)


def suggest_reading(store: Path) -> None:
    print(f"Next, in Python: vc_rcnn_d2.open_store({shown(store)!r})[ID].features")
