"""The Neural Causation Coefficient: a network that reads a scatter plot's causal direction."""

import copy
import logging

import numpy as np
import safetensors.torch
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..common.errors import reading
from ..common.files import user_cache, write_bytes
from .synthetic_pairs import ANTICAUSAL, CAUSAL, sample

logger = logging.getLogger(__name__)

_UNITS, _POINTS, _BATCH = 64, 256, 32
_RECIPE = 1  # Raise this when the generator or the training changes, to outdate cached networks.


class NCC(nn.Module):
    """Embeds each point, averages, and classifies as causal, anticausal or unrelated."""

    def __init__(self) -> None:
        super().__init__()
        relu = nn.ReLU(inplace=True)
        self.embed = nn.Sequential(nn.Linear(2, _UNITS), relu, nn.Linear(_UNITS, _UNITS), relu)
        layers: list[nn.Module] = [nn.BatchNorm1d(_UNITS)]
        for _ in range(2):
            layers += nn.Linear(_UNITS, _UNITS), nn.BatchNorm1d(_UNITS), relu, nn.Dropout(0.25)
        self.classify = nn.Sequential(*layers, nn.Linear(_UNITS, 3))

    def forward(self, points: Tensor) -> Tensor:
        """Standardised (B, P, 2) to logits (B, 3)."""
        return self.classify(self.embed(points).mean(1, dtype=torch.float32))

    @torch.no_grad()
    def causation(self, x: Tensor, y: Tensor) -> Tensor:
        """NCC(x → y) for raw (B, P) samples, averaged over both ways of presenting them."""
        points = torch.stack([x, y], dim=2).float()
        spread = points.std(1, correction=0, keepdim=True).clamp(min=1e-12)
        points = (points - points.mean(1, keepdim=True)) / spread
        forwards, backwards = (self(one).float().softmax(1) for one in (points, points.flip(2)))
        return (forwards[:, CAUSAL] + backwards[:, ANTICAUSAL]) / 2


def train_ncc(seed: int = 0, steps: int = 6000) -> tuple[NCC, float]:
    """The network that did best on held-out synthetic samples, and its accuracy on them."""
    random = np.random.default_rng(seed)

    def draw(count: int) -> tuple[Tensor, Tensor]:
        points, labels = zip(*(sample(random, _POINTS) for _ in range(count)), strict=True)
        return torch.from_numpy(np.stack(points)), torch.tensor(labels)

    (points, labels), (held_points, held_labels) = draw(5 * steps), draw(max(steps // 4, 200))
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.manual_seed(seed)
        network = NCC()
        optimizer = torch.optim.Adam(network.parameters(), fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, total_steps=steps)
        best, best_accuracy = network, -1.0
        for step in range(1, steps + 1):
            chosen = torch.randint(len(labels), (_BATCH,))
            mirrors = torch.randint(2, (_BATCH, 1, 2)) * 2 - 1  # A sign changes no direction.
            optimizer.zero_grad()
            F.cross_entropy(network.train()(points[chosen] * mirrors), labels[chosen]).backward()
            optimizer.step()
            schedule.step()
            if step % 500 == 0 or step == steps:
                with torch.no_grad():
                    guesses = network.eval()(held_points).argmax(1)
                if (accuracy := float((guesses == held_labels).float().mean())) > best_accuracy:
                    best, best_accuracy = copy.deepcopy(network), accuracy
    return best.requires_grad_(False), best_accuracy


def cached_ncc(seed: int = 0) -> NCC:
    path = user_cache() / f"ncc-{_RECIPE}-seed{seed}.safetensors"
    if not path.exists():
        logger.info(f"Training NCC on synthetic samples, once; it will be kept in {path}.")
        write_bytes(path, safetensors.torch.save(train_ncc(seed)[0].state_dict()))
    network = NCC()
    with reading(path, "Remove it, and it will be trained again.", RuntimeError):
        network.load_state_dict(safetensors.torch.load_file(path))
    return network.eval().requires_grad_(False)
