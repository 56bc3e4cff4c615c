"""Going through many things."""

import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")
U = TypeVar("U")


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """Python 3.12's `itertools.batched`."""
    remaining = iter(items)
    return iter(lambda: list(islice(remaining, size)), [])


def read_ahead(read: Callable[[T], U], items: Iterable[T], count: int) -> Iterator[U]:
    """`map(read, items)`, kept `count` results ahead by a thread. `items` may be endless."""
    remaining = iter(items)
    with ThreadPoolExecutor(1) as thread:
        waiting = deque(thread.submit(read, item) for item in islice(remaining, count))
        while waiting:
            result = waiting.popleft().result()
            waiting.extend(thread.submit(read, item) for item in islice(remaining, 1))
            yield result


def with_progress(images: Iterable[T], activity: str, total: int, done: int = 0) -> Iterable[T]:
    """A bar on a terminal, and a line every half minute in a log."""
    seconds = {"mininterval": 0.1 if sys.stderr.isatty() else 30, "maxinterval": 60}
    return tqdm(images, activity, total, initial=done, unit="image", **seconds)
