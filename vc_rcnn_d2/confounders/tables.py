"""The class-level answers that a checkpoint keeps. Shapes: N classes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

LIMITS = (
    "Adjusting for every other class cannot remove a confounder that has no label, blocks effects "
    "that pass through a third class, is biased by classes that Y causes, and cannot tell which of "
    "X and Y causes the other. For pairs seldom seen together it extrapolates."
)
ENOUGH_IMAGES = 20  # With both classes, for a pair to be worth showing


class Pair(NamedTuple):
    x: str
    y: str
    p_observed: float
    p_intervened: float
    support: int  # Images with x
    together: int  # Images with both
    coverage: float = 1.0


class Tables(NamedTuple):
    """Indexed [x, y]. A class is certain given itself."""

    observed: np.ndarray  # P(Y|X), float32 (N, N)
    intervened: np.ndarray  # P(Y|do(X)), likewise
    together: np.ndarray  # The images with both, int32 (N, N)
    images: np.ndarray  # How many were counted, ()

    @property
    def base_rates(self) -> np.ndarray:
        """P(Y), (N,), which is never quite 0 or 1."""
        return (self.together.diagonal() + 0.5) / (self.images + 1)

    def pair(self, names: Sequence[str], x: int, y: int) -> Pair:
        chances = float(self.observed[x, y]), float(self.intervened[x, y])
        return Pair(
            names[x], names[y], *chances, int(self.together[x, x]), int(self.together[x, y])
        )

    def largest_moves(self, names: Sequence[str], count: int) -> list[Pair]:
        places = largest_moves(self.observed, self.intervened, self.together, count)
        return [self.pair(names, x, y) for x, y in places]


def largest_moves(
    observed: np.ndarray, intervened: np.ndarray, together: np.ndarray, count: int
) -> list[tuple[int, int]]:
    """Among pairs seen together often enough; all pairs count where none is."""
    moves = np.nan_to_num(np.abs(intervened - observed), nan=-1)
    np.fill_diagonal(moves, -1)
    if (supported := np.where(together >= ENOUGH_IMAGES, moves, -1)).max() >= 0:
        moves = supported
    order = np.argsort(-moves, axis=None, kind="stable")[:count]
    return [
        (x, y)
        for x, y in zip(*np.unravel_index(order, moves.shape), strict=True)
        if moves[x, y] >= 0
    ]
