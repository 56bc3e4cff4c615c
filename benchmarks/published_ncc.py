"""NCC as its public ports have it: 100 units, batch norm and dropout, RMSProp, and heavy noise."""

import copy

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from vc_rcnn_d2.confounders import synthetic_pairs as pairs
from vc_rcnn_d2.confounders.ncc import NCC

UNITS, POINTS, PAIRS_A_STEP, STEPS = 100, 256, 16, 10_000


def published_effect(random: np.random.Generator, x: np.ndarray) -> np.ndarray:
    size = pairs.spline(x, random.uniform(0, 5, random.integers(4, 6)))
    noise = size * random.normal(0, random.uniform(0, 5), len(x))
    return pairs.standardised(pairs.mechanism(random, x) + noise)


GENERATORS = {"our pairs": pairs.effect, "the published pairs": published_effect}


def draw(random: np.random.Generator, effect, count: int) -> torch.Tensor:
    """(count, POINTS, 2), with the cause first."""
    causes = [pairs.cause(random, POINTS) for _ in range(count)]
    return torch.tensor(np.array([[x, effect(random, x)] for x in causes])).float().mT


def direction_accuracy(network: NCC, effect, seed: int = 1) -> float:
    x, y = draw(np.random.default_rng(seed), effect, 1000).unbind(2)
    return float((network.causation(x, y) > network.causation(y, x)).float().mean())


class Published(NCC):
    def __init__(self) -> None:
        super().__init__()

        def two_layers(inputs: int) -> list[nn.Module]:
            blocks = (
                (nn.Linear(one, UNITS), nn.BatchNorm1d(UNITS), nn.ReLU(), nn.Dropout(0.25))
                for one in (inputs, UNITS)
            )
            return [layer for block in blocks for layer in block]

        self.embed = nn.Sequential(*two_layers(2))
        self.classify = nn.Sequential(*two_layers(UNITS), nn.Linear(UNITS, 2))

    def forward(self, points: torch.Tensor) -> torch.Tensor:
        return self.classify(
            self.embed(points.flatten(0, 1)).unflatten(0, points.shape[:2]).mean(1)
        )


def train_published(seed: int) -> NCC:
    """Each pair is shown both ways. The network is selected on held-out synthetic pairs."""
    torch.manual_seed(seed)
    network, pool = Published(), draw(np.random.default_rng(seed), published_effect, 30_000)
    optimizer = torch.optim.RMSprop(network.parameters(), 1e-3)
    labels = torch.tensor([pairs.CAUSAL, pairs.ANTICAUSAL]).repeat_interleave(PAIRS_A_STEP)
    kept = []
    for step in range(1, STEPS + 1):
        points = pool[torch.randint(len(pool), (PAIRS_A_STEP,))]
        optimizer.zero_grad()
        F.cross_entropy(network.train()(torch.cat([points, points.flip(2)])), labels).backward()
        optimizer.step()
        if step % 1000 == 0:
            kept.append(copy.deepcopy(network).eval())
    return max(kept, key=lambda one: direction_accuracy(one, published_effect, seed=2))
