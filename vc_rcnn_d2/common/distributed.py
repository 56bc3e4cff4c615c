"""Process groups on GPUs (NCCL) and CPUs (gloo), from Detectron2's flags or from torchrun."""

import os
import pickle
import signal
import socket
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import torch
import torch.distributed as dist
import torch.multiprocessing as multiprocessing
from detectron2.utils import comm
from torch import Tensor

from .errors import InputError
from .imports import USERS_MODULES

T = TypeVar("T")
STOPPING_SIGNALS = signal.SIGTERM, signal.SIGINT


def sum_over_processes(values: Tensor) -> Tensor:
    """Add `values` up over all processes, in place."""
    if comm.get_world_size() > 1:
        dist.all_reduce(values)
    return values


class Ranks(NamedTuple):
    rank: int
    world_size: int
    local_rank: int
    local_world_size: int


def torchrun_ranks() -> Ranks | None:
    """This process's place, if torchrun started it."""
    if "LOCAL_WORLD_SIZE" not in os.environ:
        return None
    return Ranks(*(int(os.environ[name.upper()]) for name in Ranks._fields))


def require_gpus(count: int) -> None:
    if count > torch.cuda.device_count():
        raise InputError(
            f"{count} processes need a GPU each, and this machine has {torch.cuda.device_count()}. "
            "Start fewer."
        )


def launch(
    main: Callable[[], object],
    *,
    device: str,
    processes: int = 1,
    machines: int = 1,
    machine_rank: int = 0,
    url: str = "auto",
) -> None:
    """Call `main` in every process of a run. Detectron2's own launcher cannot do so on CPUs."""
    if not 0 <= machine_rank < machines:
        raise InputError(f"--machine-rank must be from 0 to {machines - 1}, below --num-machines.")
    ranks = torchrun_ranks()
    if device == "cuda":
        require_gpus(ranks.local_world_size if ranks else processes)
    if ranks:
        _join(ranks, main, device, "env://")
    elif processes * machines == 1:
        main()
    else:
        if url == "auto":
            if machines > 1:
                raise InputError("Several machines need --dist-url tcp://FIRST_MACHINE:PORT.")
            with socket.create_server(("127.0.0.1", 0)) as free:
                url = f"tcp://127.0.0.1:{free.getsockname()[1]}"
        first = Ranks(machine_rank * processes, machines * processes, 0, processes)
        spawn(_join_after, processes, first, main, device, url)


def spawn(work: Callable[..., T], count: int, *arguments: object) -> list[T]:
    """`work(index, *arguments)` from each of `count` processes. Signals and errors are relayed."""
    with tempfile.TemporaryDirectory() as folder:
        # Through a file: as arguments, each of a model's tensors would take a file descriptor.
        Path(folder, "work").write_bytes(pickle.dumps((work, arguments)))
        group = multiprocessing.spawn(_child, (count, folder, USERS_MODULES), count, join=False)
        status = 0

        def relay(number: int, _: object) -> None:
            nonlocal status
            status = 128 + number
            for process in group.processes:
                process.terminate()

        try:
            with on_termination(relay):
                while not group.join(grace_period=10):
                    pass
        except multiprocessing.ProcessExitedException as end:
            status = status or (end.exit_code if end.exit_code > 0 else 128 - end.exit_code)
        results = [pickle.loads(path.read_bytes()) for path in sorted(Path(folder).glob("0*"))]
    for result in results:
        if isinstance(result, Exception):
            raise result
    if status:
        sys.exit(status)
    return results


@contextmanager
def on_termination(handler: Any) -> Iterator[None]:
    """For a cluster's SIGTERM and for Ctrl-C."""
    previous = {one: signal.signal(one, handler) for one in STOPPING_SIGNALS}
    try:
        yield
    finally:
        for number, before in previous.items():
            signal.signal(number, before)


def _child(index: int, count: int, folder: str, modules: list[str]) -> None:
    for module in modules:
        import_module(module)
    work, arguments = pickle.loads(Path(folder, "work").read_bytes())
    torch.set_num_threads(max(1, torch.get_num_threads() // count))
    try:
        result = work(index, *arguments)
    except (InputError, OSError) as error:
        result = error
    Path(folder, f"{index:04d}").write_bytes(pickle.dumps(result))
    if isinstance(result, Exception):
        sys.exit(1)


def _join_after(local_rank: int, first: Ranks, *arguments: Any) -> None:
    _join(first._replace(rank=first.rank + local_rank, local_rank=local_rank), *arguments)


def _join(ranks: Ranks, main: Callable[[], object], device: str, url: str) -> None:
    if device == "cuda":
        torch.cuda.set_device(ranks.local_rank)
    dist.init_process_group(
        "nccl" if device == "cuda" else "gloo",
        url,
        timeout=timedelta(hours=2),  # Ranks wait for each other through the dictionary pass.
        world_size=ranks.world_size,
        rank=ranks.rank,
    )
    # Detectron2 0.6 has no public way to tell `comm` which ranks share a machine.
    comm._LOCAL_PROCESS_GROUP, _ = dist.new_subgroups(ranks.local_world_size)
    main()
    dist.destroy_process_group()
