"""Running several batches side by side on a CPU, each on its share of the cores.

Small operators, such as Winograd's strips, lose speed when several cores have to share each one.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor

from .batch import Batch

Forward = Callable[[Batch], Tensor]
Start = Callable[[Batch], Callable[[], Tensor]]  # Gives a function that waits for the rows
_MOST = 8  # More would wait for Python's lock.


def lane_count(batches: int) -> int:
    """One that leaves no core idle."""
    threads = torch.get_num_threads()
    return max(count for count in range(1, max(min(_MOST, batches), 1) + 1) if threads % count == 0)


@contextmanager
def lanes(forward: Forward, count: int) -> Iterator[Start]:
    if count == 1:
        yield lambda batch: partial(Tensor.detach, forward(batch))
        return
    threads = torch.get_num_threads()
    pool = ThreadPoolExecutor(
        count, initializer=torch.set_num_threads, initargs=(threads // count,)
    )
    try:
        yield lambda batch: pool.submit(forward, batch).result
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)  # Later threads would inherit the lanes' share.
