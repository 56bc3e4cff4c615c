"""Going through many things."""

import sys
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """Python 3.12's `itertools.batched`."""
    remaining = iter(items)
    return iter(lambda: list(islice(remaining, size)), [])


def with_progress(images: Iterable[T], activity: str, total: int, done: int = 0) -> Iterable[T]:
    """A bar on a terminal, and a line every half minute in a log."""
    seconds = {"mininterval": 0.1 if sys.stderr.isatty() else 30, "maxinterval": 60}
    return tqdm(images, activity, total, initial=done, unit="image", **seconds)
