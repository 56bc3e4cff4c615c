"""Running several batches side by side on a CPU, each on its share of the cores.

Small operators, such as Winograd's strips, lose speed when several cores have to share each one.
"""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

from ..common.sequences import map_ahead

T = TypeVar("T")
U = TypeVar("U")

_MOST = 8  # More would wait for Python's lock.


def lane_count(batches: int) -> int:
    """One that leaves no core idle."""
    threads = torch.get_num_threads()
    return max(count for count in range(1, max(min(_MOST, batches), 1) + 1) if threads % count == 0)


def side_by_side(work: Callable[[T], U], batches: Iterable[T], lanes: int) -> Iterator[U]:
    """`map(work, batches)`."""
    if lanes == 1:
        yield from map(work, batches)
        return
    threads = torch.get_num_threads()
    pool = ThreadPoolExecutor(
        lanes, initializer=torch.set_num_threads, initargs=(threads // lanes,)
    )
    try:
        yield from map_ahead(work, batches, 2 * lanes, pool)
    finally:
        torch.set_num_threads(threads)  # Later threads would inherit the lanes' share.
