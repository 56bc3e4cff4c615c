"""Loading ahead of need, in worker processes."""

import multiprocessing
import os
import pickle
from collections.abc import Callable, Iterable, Iterator
from multiprocessing.reduction import ForkingPickler
from typing import Any, Generic, TypeVar

import torch
from torch.utils import data

from ..common.errors import InputError

T = TypeVar("T")


def default_workers(device: torch.device, jobs_on_machine: int = 1) -> int:
    """On a CPU the model needs every core; beside a GPU they are free to decode."""
    if device.type == "cpu":
        return 0
    return max(1, min(24, len(os.sched_getaffinity(0)) // jobs_on_machine - 2))


class Loader(Generic[T]):
    """`load(request)` for each request in order. `options` are those of torch's DataLoader.

    Each tensor in a result takes an open file on its way from a worker, so results should hold few.
    """

    def __init__(self, load: Callable[[Any], T], requests: Iterable[Any], **options: Any) -> None:
        self._feeds_a_gpu = bool(options.get("num_workers") and options.get("pin_memory"))
        self._loader = data.DataLoader(
            _Calls(load),
            batch_size=None,
            sampler=requests,
            collate_fn=_unchanged,
            generator=torch.Generator(),  # It would otherwise draw from the model's random state.
            # A spawned rank would spawn its workers too, and open files cannot be pickled.
            multiprocessing_context="fork" if options.get("num_workers") else None,
            **options,
        )

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[T]:
        others = set(multiprocessing.active_children())
        results = iter(self._loader)
        workers = set(multiprocessing.active_children()) - others
        threads = torch.get_num_threads()
        try:
            if self._feeds_a_gpu:  # A tiny operator would wait for cores that the workers hold.
                torch.set_num_threads(1)
            for loaded in results:
                if isinstance(loaded, InputError | OSError):
                    raise loaded
                yield loaded
        finally:
            if self._feeds_a_gpu:
                torch.set_num_threads(threads)
            del results  # Asks the workers to end, which one that is stuck would not.
            for worker in workers:
                worker.kill()
                worker.join()


class _Calls(data.Dataset):
    def __init__(self, load: Callable[[Any], object]) -> None:
        self._load = load

    def __getitem__(self, request: Any) -> object:
        try:
            loaded = self._load(request)
            return _Pickled(loaded) if data.get_worker_info() else loaded
        except (InputError, OSError) as error:
            return error  # Raised in a worker, it would arrive wrapped in a traceback.


class _Pickled:
    """Arrives as the value itself.

    The queue pickles in a thread of its own, which drops a failure and leaves the reader waiting.
    """

    def __init__(self, value: object) -> None:
        try:
            self._content = bytes(ForkingPickler.dumps(value))
        except RuntimeError as error:  # torch's, for shared memory that it cannot get
            raise OSError(f"A loader worker could not pass its batch on ({error})") from error

    def __reduce__(self) -> tuple[Callable[[bytes], object], tuple[bytes]]:
        return pickle.loads, (self._content,)


def _unchanged(loaded: Any) -> Any:
    return loaded
