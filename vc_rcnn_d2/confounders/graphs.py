"""Causal graphs over which classes are present, whose true effects are known."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product

import numpy as np


@dataclass(frozen=True)
class Graph:
    """Parents come before their children. `chances[name]` has an axis of two for each parent."""

    parents: Mapping[str, tuple[str, ...]]
    chances: Mapping[str, np.ndarray]

    @property
    def names(self) -> list[str]:
        return list(self.parents)

    def sample(self, random: np.random.Generator) -> list[str]:
        present: dict[str, bool] = {}
        for name in self.parents:
            present[name] = random.random() < self._chance(name, present)
        return [name for name in self.parents if present[name]]

    def true_effects(self) -> np.ndarray:
        """P(Y|do(X)), indexed [x, y]: every world's chance, with X's own mechanism cut out."""
        effects = np.zeros((len(self.parents),) * 2)
        for world in product([False, True], repeat=len(self.parents)):
            present = dict(zip(self.parents, world, strict=True))
            chances = np.array([self._chance(name, present) for name in self.parents])
            factors = np.where(world, chances, 1 - chances)
            for x in np.flatnonzero(world):
                effects[x] += np.delete(factors, x).prod() * np.array(world)
        return effects

    def can_be_adjusted(self, x: str, y: str) -> bool:
        """By all other classes: none lies between x and y, and none depends on y."""
        has_children = any(y in own for own in self.parents.values())
        return x != y and not has_children and not any(self._leads(x, z) for z in self.parents[y])

    def _chance(self, name: str, present: Mapping[str, bool]) -> float:
        return float(self.chances[name][tuple(int(present[one]) for one in self.parents[name])])

    def _leads(self, cause: str, name: str) -> bool:
        return any(parent == cause or self._leads(cause, parent) for parent in self.parents[name])


def random_graph(random: np.random.Generator, confounders: int) -> Graph:
    """Two causes and four outcomes below the confounders. Their effects do not add up."""
    hidden = [f"z{number}" for number in range(confounders)]
    parents: dict[str, tuple[str, ...]] = dict.fromkeys(hidden, ())

    def some(names: list[str]) -> tuple[str, ...]:
        return tuple(name for name in names if random.random() < 0.7) or (names[0],)

    parents |= {"x0": some(hidden), "x1": some(hidden)}
    parents |= {
        "y0": some(hidden),
        "y1": (*some(hidden), "x0"),
        "y2": (*some(hidden), "x0", "x1"),
        "y3": (),
    }
    chances = {}
    for name, own in parents.items():  # Sorted, so that the parents' effects do not cancel out.
        table = np.sort(random.uniform(0.05, 0.95, 2 ** len(own))).reshape((2,) * len(own))
        chances[name] = table.transpose(random.permutation(len(own)))
    return Graph(parents, chances)
