"""The Neural Causation Coefficient: a network that reads a scatter plot's causal direction."""

import copy
import logging

import safetensors.torch
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..common.errors import reading
from ..common.files import user_cache, write_bytes
from .synthetic_pairs import samples

logger = logging.getLogger(__name__)

_CAUSAL, _ANTICAUSAL = range(2)
_UNITS, _POINTS, _PAIRS = 100, 256, 16
_RECIPE = 2  # Raise this when the generator or the training changes, to outdate cached networks.


def _two_layers(inputs: int) -> list[nn.Module]:
    blocks = [
        [nn.Linear(width, _UNITS), nn.BatchNorm1d(_UNITS), nn.ReLU(inplace=True), nn.Dropout(0.25)]
        for width in (inputs, _UNITS)
    ]
    return [layer for block in blocks for layer in block]


class NCC(nn.Module):
    """Embeds each point, averages, and classifies as causal or anticausal."""

    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Sequential(*_two_layers(2))
        self.classify = nn.Sequential(*_two_layers(_UNITS), nn.Linear(_UNITS, 2))

    def forward(self, points: Tensor) -> Tensor:
        """Standardised (B, P, 2) to logits (B, 2)."""
        embedded = self.embed(points.flatten(0, 1)).unflatten(0, points.shape[:2])
        return self.classify(embedded.mean(1, dtype=torch.float32))

    @torch.no_grad()
    def causation(self, x: Tensor, y: Tensor) -> Tensor:
        """NCC(x → y) for raw (B, P) samples, averaged over both ways of presenting them."""
        points = torch.stack([x, y], dim=2).float()
        spread = points.std(1, correction=0, keepdim=True).clamp(min=1e-12)
        points = (points - points.mean(1, keepdim=True)) / spread
        forwards, backwards = (self(one).float().softmax(1) for one in (points, points.flip(2)))
        return (forwards[:, _CAUSAL] + backwards[:, _ANTICAUSAL]) / 2


def direction_accuracy(network: NCC, pairs: Tensor) -> float:
    """`pairs` is (B, P, 2), with the cause first."""
    return float((network.causation(*pairs.unbind(2)) > 0.5).float().mean())


def train_ncc(seed: int = 0, steps: int = 10_000) -> tuple[NCC, float]:
    """The network that did best on held-out synthetic samples, and its accuracy on them."""
    held_out = max(steps // 10, 100)
    pool = torch.from_numpy(samples(seed, 3 * steps + held_out, _POINTS))
    labels = torch.tensor([_CAUSAL, _ANTICAUSAL]).repeat_interleave(_PAIRS)
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.manual_seed(seed)
        network, kept = NCC(), []
        optimizer = torch.optim.RMSprop(network.parameters(), 1e-3)
        for step in range(1, steps + 1):
            points = pool[torch.randint(held_out, len(pool), (_PAIRS,))]
            optimizer.zero_grad()
            both_ways = torch.cat([points, points.flip(2)])
            F.cross_entropy(network.train()(both_ways), labels).backward()
            optimizer.step()
            if step % 1000 == 0 or step == steps:
                kept.append(
                    (copy.deepcopy(network.eval()), direction_accuracy(network, pool[:held_out]))
                )
    best, accuracy = max(kept, key=lambda pair: pair[1])
    return best.requires_grad_(False), accuracy


def cached_ncc(seed: int = 0) -> NCC:
    path = user_cache() / f"ncc-{_RECIPE}-seed{seed}.safetensors"
    if not path.exists():
        logger.info(f"Training NCC for some minutes, once; it will be kept in {path}.")
        write_bytes(path, safetensors.torch.save(train_ncc(seed)[0].state_dict()))
    network = NCC()
    with reading(path, "Remove it, and it will be trained again.", RuntimeError):
        network.load_state_dict(safetensors.torch.load_file(path))
    return network.eval().requires_grad_(False)
