"""P(Y|X) and P(Y|do(X)) from image-level labels alone, as in the paper's supplement.

Shapes: M images, N classes. A stratum in which X never occurs says nothing of P(Y|X, z), so it is
left out and the weights of the rest are renormalised; `coverage` is the weight that remained.
"""

import csv
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ..errors import InputError
from ..files import atomic

MAX_CLASSES = 10_000


class Pair(NamedTuple):
    x: str
    y: str
    p_observed: float
    p_intervened: float
    support: int  # Images with x
    together: int  # Images with both
    coverage: float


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
    confounders: list[str] | None
    present: sparse.csr_array  # (M, N)
    together: np.ndarray
    p_observed: np.ndarray
    p_intervened: np.ndarray
    coverage: np.ndarray

    @property
    def method(self) -> str:
        if self.confounders is None:
            return "the paper's heuristic over every other class, which is no true adjustment"
        return f"the back-door adjustment over {', '.join(self.confounders)}"

    def pair(self, x: str, y: str) -> Pair:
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

    def largest_moves(self, count: int = 15, least_together: int = 20) -> list[Pair]:
        """Among pairs seen together often enough; all pairs count where none is."""
        moves = np.nan_to_num(np.abs(self.p_intervened - self.p_observed), nan=-1)
        if (supported := np.where(self.together >= least_together, moves, -1)).max() >= 0:
            moves = supported
        order = np.argsort(-moves, axis=None, kind="stable")[:count]
        places = zip(*np.unravel_index(order, moves.shape), strict=True)
        return [self._pair(x, y) for x, y in places if moves[x, y] >= 0]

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
                    [name, other, *("" if p != p else f"{p:.9g}" for p in chances), support]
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


def intervene(
    labels: Iterable[Iterable[int]],
    class_names: Sequence[str],
    confounders: Sequence[str] | None = None,
) -> Effects:
    """`labels` gives, for each image, the positions in `class_names` of its objects' classes.

    With `confounders`, images are stratified on the joint presence and absence of those classes.
    """
    if len(class_names) > MAX_CLASSES:
        raise InputError(f"There are {len(class_names)} classes, and the limit is {MAX_CLASSES}.")
    sets = [sorted(set(image)) for image in labels]
    columns, starts = [z for image in sets for z in image], np.cumsum([0, *map(len, sets)])
    shape = len(sets), len(class_names)
    present = sparse.csr_array((np.ones(len(columns)), np.array(columns, int), starts), shape)
    present.check_format()
    together = (present.T @ present).toarray()
    chosen = sorted({class_number(class_names, name) for name in confounders or ()})

    by_class = present.tocsc()
    weighted, coverage = np.zeros_like(together), np.zeros_like(together)
    stratum = _strata(present, chosen)
    for x in np.flatnonzero(together.diagonal()).tolist():
        images = by_class.indices[by_class.indptr[x] : by_class.indptr[x + 1]]
        if confounders is None:
            weighted[x], coverage[x] = _over_each_class(present[images], x, together)
        else:  # X cannot confound itself.
            own = _strata(present, [z for z in chosen if z != x]) if x in chosen else stratum
            weighted[x], coverage[x] = _over_strata(present[images], own[images], own)

    with np.errstate(divide="ignore", invalid="ignore"):
        observed = together / together.diagonal()[:, None]
        intervened = np.where(coverage > 1e-12, weighted / coverage, np.nan).clip(0, 1)
    np.fill_diagonal(intervened, np.nan)
    named = None if confounders is None else [class_names[z] for z in chosen]
    return Effects(list(class_names), named, present, together, observed, intervened, coverage)


def _over_each_class(
    with_x: sparse.csr_array, x: int, together: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Σ_z P(Y|X, z) P(z) and Σ_z P(z) for every y, over the z other than x and y that meet x."""
    others = together.diagonal().copy()
    others[x] = 0
    prior = others * (together[x] > 0)
    per_image = with_x @ (prior / together[x].clip(min=1))
    # The sum over all z gives z = y the term P(y); take it out again.
    total = (others.sum() - others).clip(min=1)
    return (with_x.T @ per_image - prior) / total, (prior.sum() - prior) / total


def _strata(present: sparse.csr_array, confounders: Sequence[int]) -> np.ndarray:
    """For each image, a number for its pattern of confounders."""
    stratum = np.zeros(present.shape[0], int)
    for z in confounders:
        _, stratum = np.unique(2 * stratum + present[:, [z]].toarray().ravel(), return_inverse=True)
    return stratum


def _over_strata(
    with_x: sparse.csr_array, strata_with_x: np.ndarray, strata: np.ndarray
) -> tuple[np.ndarray, float]:
    """Σ_s P(Y|X, s) P(s) for every y, and Σ_s P(s), over the strata s in which x occurs."""
    prior = np.bincount(strata) / len(strata)
    per_image = prior[strata_with_x] / np.bincount(strata_with_x)[strata_with_x]
    return with_x.T @ per_image, per_image.sum()
