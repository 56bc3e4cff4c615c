"""Loading ahead of need, in worker processes."""

import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch.utils import data

from ..errors import InputError


def default_workers(device: torch.device, jobs_on_machine: int = 1) -> int:
    """On a CPU the model needs every core; beside a GPU they are free to decode."""
    if device.type == "cpu":
        return 0
    return max(1, min(12, len(os.sched_getaffinity(0)) // jobs_on_machine - 2))


class Loader[T]:
    """`load(request)` for each request in order. `options` are those of torch's DataLoader."""

    def __init__(self, load: Callable[[Any], T], requests: Iterable[Any], **options: Any) -> None:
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
        for loaded in self._loader:
            if isinstance(loaded, InputError):
                raise loaded
            yield loaded


class _Calls(data.Dataset):
    def __init__(self, load: Callable[[Any], object]) -> None:
        self._load = load

    def __getitem__(self, request: Any) -> object:
        try:
            return self._load(request)
        except InputError as error:
            return error  # Raised in a worker, it would arrive wrapped in a traceback.


def _unchanged(loaded: Any) -> Any:
    return loaded
