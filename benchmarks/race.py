"""Runs contenders in turn, round after round, each in a process of its own.

Taking turns spreads the machine's drift over all of them. Separate processes keep one's allocator
settings, caches and peak memory from another's.
"""

import logging
import multiprocessing
import os
import platform
import re
import statistics
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path

import torch

from vc_rcnn_d2.common.intervals import table

Round = Callable[[int], int]  # Does the numbered round, and returns how many items that was.


@dataclass
class Result:
    seconds: list[float] = field(default_factory=list)  # For one item, by round
    start_up: float = 0.0  # From starting the process to being ready
    peak_mb: float = 0.0
    peak_gpu_mb: float = 0.0

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)

    def speed_against(self, other: "Result") -> str:
        ratios = [theirs / own for own, theirs in zip(self.seconds, other.seconds, strict=True)]
        return f"{statistics.median(ratios):.2f} ({min(ratios):.2f}-{max(ratios):.2f})"


def race(contenders: dict[str, Callable[[], Round]], rounds: int) -> dict[str, Result]:
    """Round -1 warms each contender up, and is not counted."""
    results, pipes = {name: Result() for name in contenders}, {}
    for name, build in contenders.items():
        pipes[name], far_end = multiprocessing.Pipe()
        started = time.perf_counter()
        multiprocessing.get_context("spawn").Process(target=_serve, args=(build, far_end)).start()
        far_end.close()
        pipes[name].recv()
        results[name].start_up = time.perf_counter() - started
    try:
        for number in range(-1, rounds):
            for name, pipe in pipes.items():
                pipe.send(number)
                seconds, results[name].peak_mb, results[name].peak_gpu_mb = pipe.recv()
                results[name].seconds += [seconds] * (number >= 0)
    finally:
        for pipe in pipes.values():
            with suppress(BrokenPipeError):  # That contender has failed, and has said why.
                pipe.send(None)
        for process in multiprocessing.active_children():
            process.join()
    return results


def _serve(build: Callable[[], Round], pipe: Connection) -> None:
    multiprocessing.set_start_method("fork", force=True)  # As loaders start in a user's process.
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    do_round = build()
    pipe.send(None)
    while (number := pipe.recv()) is not None:
        started = time.perf_counter()
        count = do_round(number)
        on_gpu = torch.cuda.is_initialized()
        if on_gpu:
            torch.cuda.synchronize()
        seconds = (time.perf_counter() - started) / count
        pipe.send((seconds, peak_mb(), torch.cuda.max_memory_allocated() / 2**20 if on_gpu else 0))


def peak_mb() -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def hardware() -> str:
    names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    gpu = f", {torch.cuda.get_device_name()}" if torch.cuda.is_available() else ""
    cores = len(os.sched_getaffinity(0))
    processor = names[0] if names else platform.machine()
    return f"{cores} cores of {processor}{gpu}, torch {torch.__version__}"


def print_table(title: str, rows: list[dict[str, str]]) -> None:
    print(f"\n{title}\n\n{table(rows)}", flush=True)
