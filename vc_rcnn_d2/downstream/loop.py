"""The one training loop of all four models. An epoch depends only on the seed and its number."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from tqdm import tqdm

from ..common.devices import default_device, sent
from ..common.errors import InputError, reading
from ..common.sequences import batched
from ..common.tensors import save_tensors
from ..data.workers import Loader, default_workers
from ..kernels.precision import has_native_bfloat16
from .regions import RegionReader, Regions
from .task import Task

_MAX_GRADIENT_NORM = 5.0


def batches(reader: RegionReader, keys: Sequence[str], size: int) -> Iterator[Regions]:
    device = torch.device(default_device())
    workers = min(default_workers(device), 4, len(keys) // 5000)
    for own_keys, features, real in Loader(reader, batched(keys, size), num_workers=workers):
        yield Regions(own_keys, sent(features, device), sent(real, device))


def fit(task: Task, name: str, reader: RegionReader, seed: int, checkpoint: Path) -> nn.Module:
    """Train, saving after each epoch and going on from a saved one. The last epoch is kept."""
    torch.manual_seed(seed)
    device = torch.device(default_device())
    model = task.build_model(name, reader.width).to(device)
    saved: dict[str, Any] = {"epochs": 0}
    if checkpoint.exists():
        with reading(checkpoint, "Remove it to train this model again.", RuntimeError):
            saved = torch.load(checkpoint, "cpu", weights_only=True)
            model.load_state_dict(saved["model"])

    keys, size = list(task.training), task.preset.images_per_batch
    steps = math.ceil(len(keys) / size)
    epochs = [(phase, epoch) for phase in task.phases() for epoch in range(phase.epochs)]
    optimizer = None
    for number, (phase, epoch) in list(enumerate(epochs))[saved["epochs"] :]:
        if epoch == 0 or optimizer is None:
            optimizer = torch.optim.Adam(model.parameters(), fused=True)
            if epoch > 0:
                optimizer.load_state_dict(saved["optimizer"])
        random = np.random.default_rng([seed, number])
        torch.manual_seed(int(random.integers(2**63)))
        shuffled = batches(reader, random.permutation(keys).tolist(), size)
        title = f"{phase.name} {epoch + 1}/{phase.epochs}"
        for step, regions in enumerate(tqdm(shuffled, title, steps, leave=False, disable=None)):
            progress = (epoch + (step + 0.5) / steps) / phase.epochs
            optimizer.param_groups[0]["lr"] = phase.rate * _warm_up_and_decay(progress)
            optimizer.zero_grad()
            with torch.autocast(device.type, torch.bfloat16, has_native_bfloat16(device)):
                loss = phase.loss(model.train(), regions)
            loss.backward()
            if not nn.utils.clip_grad_norm_(model.parameters(), _MAX_GRADIENT_NORM).isfinite():
                raise InputError(
                    f"Training diverged in {checkpoint.parent}. Lower the rate with --set."
                )
            optimizer.step()
        state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
        save_tensors(checkpoint, {"epochs": number + 1, **state})
    return model.eval()


def _warm_up_and_decay(progress: float) -> float:
    return min(progress / 0.05, (1 + math.cos(math.pi * progress)) / 2)


@torch.no_grad()
def predict(task: Task, model: nn.Module, reader: RegionReader) -> list[dict[str, Any]]:
    parts = batches(reader, list(task.test), task.preset.images_per_batch)
    return [result for regions in parts for result in task.predict(model, regions)]
