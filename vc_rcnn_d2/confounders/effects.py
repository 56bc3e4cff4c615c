"""What counting finds: P(Y|X) beside P(Y|do(X)) for all pairs. Shapes: M images, N classes."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from math import isnan
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from ..common.errors import InputError
from ..common.files import atomic
from .regression import Regression
from .tables import Pair, Tables, largest_moves


class Terms(NamedTuple):
    """For one pair, the terms of the sums over each class z that occurs with x."""

    names: list[str]
    prior: np.ndarray  # P(z)
    given_x: np.ndarray  # P(z|X)
    outcome: np.ndarray  # P(Y|X, z)
    support: np.ndarray  # Images with x and z


@dataclass(frozen=True)
class Effects:
    """The (N, N) matrices are indexed [x, y], and hold NaN where there is nothing to count."""

    class_names: list[str]
    method: str  # Completes "P(Y|do(X)) is"
    present: sparse.csr_array  # (M, N)
    together: np.ndarray
    p_observed: np.ndarray
    p_intervened: np.ndarray
    coverage: np.ndarray
    regression: Regression | None = None

    def interval(self, x: str, y: str, resamples: int = 40) -> tuple[float, float] | None:
        """95%, from the bootstrap's spread of the logit. Only the regression has one."""
        if self.regression is None:
            return None
        pair = class_number(self.class_names, x), class_number(self.class_names, y)
        values = np.append(self.p_intervened[pair], self.regression.resampled(*pair, resamples))
        estimate, *others = special.logit(values.clip(1e-6, 1 - 1e-6))
        low, high = special.expit(estimate + np.array([-2, 2]) * np.std(others, ddof=1))
        return float(low), float(high)

    def tables(self, class_names: Sequence[str]) -> Tables:
        """For these of our classes. One that no image has gives the base rates."""
        own = [self.class_names.index(name) for name in class_names]
        together, images = self.together[np.ix_(own, own)], self.present.shape[0]
        chances = []
        for table in (self.p_observed, self.p_intervened):
            part = table[np.ix_(own, own)]
            chances.append(
                np.where(np.isnan(part), together.diagonal() / images, part).astype(np.float32)
            )
            np.fill_diagonal(chances[-1], 1)
        return Tables(chances[0], chances[1], together.astype(np.int32), np.array(images))

    def pair(self, x: str, y: str) -> Pair:
        """Both chances of class `y`, given class `x`."""
        return self._pair(class_number(self.class_names, x), class_number(self.class_names, y))

    def _pair(self, x: int, y: int) -> Pair:
        return Pair(
            self.class_names[x],
            self.class_names[y],
            float(self.p_observed[x, y]),
            float(self.p_intervened[x, y]),
            int(self.together[x, x]),
            int(self.together[x, y]),
            float(self.coverage[x, y]),
        )

    def largest_moves(self, count: int = 15) -> list[Pair]:
        places = largest_moves(self.p_observed, self.p_intervened, self.together, count)
        return [self._pair(x, y) for x, y in places]

    def terms(self, x_name: str, y_name: str) -> Terms:
        x, y = (class_number(self.class_names, name) for name in (x_name, y_name))
        both = self.present[:, [x, y]].sum(axis=1) == 2
        triples = self.present.T @ both.astype(float)
        z = [z for z in np.flatnonzero(self.together[x]) if z not in (x, y)]
        with_x = self.together[x, z]
        return Terms(
            [self.class_names[one] for one in z],
            self.together.diagonal()[z] / self.present.shape[0],
            with_x / self.together[x, x],
            triples[z] / with_x,
            with_x.astype(int),
        )

    def write_csv(self, path: Path) -> None:
        """A row for each ordered pair, with the columns that docs/analysis.md lists."""
        # A spreadsheet would run a cell that starts like a formula.
        names = [
            f"'{name}" if name.startswith(tuple("=+-@\t\r")) else name for name in self.class_names
        ]
        with atomic(path) as scratch, open(scratch, "w", newline="", encoding="utf-8") as file:
            table = csv.writer(file)
            table.writerow(["x", "y", "p_observed", "p_intervened", "support"])
            for x, name in enumerate(names):
                support = int(self.together[x, x])
                columns = zip(
                    names, self.p_observed[x].tolist(), self.p_intervened[x].tolist(), strict=True
                )
                table.writerows(
                    [name, other, *("" if isnan(p) else f"{p:.9g}" for p in chances), support]
                    for y, (other, *chances) in enumerate(columns)
                    if y != x
                )


def class_number(class_names: Sequence[str], name: str) -> int:
    if name in class_names:
        return class_names.index(name)
    alike = [at for at, own in enumerate(class_names) if own.casefold() == name.casefold()]
    if len(alike) == 1:
        return alike[0]
    hint = ", ".join(get_close_matches(name, class_names, cutoff=0))
    raise InputError(f"There is no class {name!r}. The closest names are: {hint}.")
