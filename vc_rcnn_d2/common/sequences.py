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


def ahead(items: Iterable[T], count: int) -> Iterator[T]:
    """The same items, each taken `count` turns before it is given."""
    waiting: deque[T] = deque()
    for item in items:
        waiting.append(item)
        if len(waiting) > count:
            yield waiting.popleft()
    yield from waiting


def map_ahead(
    work: Callable[[T], U], items: Iterable[T], count: int, threads: ThreadPoolExecutor
) -> Iterator[U]:
    """`map(work, items)`, kept `count` results ahead by `threads`, which end with it."""
    try:
        for started in ahead((threads.submit(work, item) for item in items), count):
            yield started.result()
    finally:
        threads.shutdown(cancel_futures=True)


def with_progress(images: Iterable[T], activity: str, total: int, done: int = 0) -> Iterable[T]:
    """A bar on a terminal, and a line every half minute in a log."""
    seconds = {"mininterval": 0.1 if sys.stderr.isatty() else 30, "maxinterval": 60}
    return tqdm(images, activity, total, initial=done, unit="image", **seconds)
