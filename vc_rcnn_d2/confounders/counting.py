"""P(Y|X) and P(Y|do(X)) from image-level labels alone.

Shapes: M images, N classes. In the two sums, a stratum in which X never occurs says nothing of
P(Y|X, z). It is left out, the other weights are renormalised, and `coverage` is what remained.
"""

from collections.abc import Iterable, Sequence

import numpy as np
from scipy import sparse

from ..common.errors import InputError
from .effects import Effects, class_number
from .regression import Regression

MAX_CLASSES = 10_000
HEURISTIC = "the supplement's heuristic over every other class, which is no true adjustment"


def intervene(
    labels: Iterable[Iterable[int]],
    class_names: Sequence[str],
    confounders: Sequence[str] | None = None,
    heuristic: bool = False,
) -> Effects:
    """`labels` gives, for each image, the positions in `class_names` of its objects' classes.

    By default P(Y|do(X)) is adjusted for all other classes, by regression. With `confounders`,
    images are stratified on the joint presence and absence of those. `heuristic` gives the
    supplement's sum.
    """
    if confounders is not None and heuristic:
        raise InputError("The heuristic takes no confounders. Ask for one of the two.")
    if len(class_names) > MAX_CLASSES:
        raise InputError(
            f"There are {len(class_names)} classes; the limit is {MAX_CLASSES}. Add --max-classes."
        )
    sets = [sorted(set(image)) for image in labels]
    columns, starts = [z for image in sets for z in image], np.cumsum([0, *map(len, sets)])
    shape = len(sets), len(class_names)
    present = sparse.csr_array((np.ones(len(columns)), np.array(columns, int), starts), shape)
    present.check_format()
    together = (present.T @ present).toarray()
    with np.errstate(divide="ignore", invalid="ignore"):
        observed = together / together.diagonal()[:, None]

    regression, coverage, method = None, np.ones_like(together), HEURISTIC
    if confounders is None and not heuristic:
        regression, method = Regression(present), "adjusted for the other labelled classes"
        intervened = np.where(np.isnan(observed), np.nan, regression.intervened())
    elif confounders is None:
        intervened, coverage = _summed(present, together, None)
    else:
        chosen = sorted({class_number(class_names, name) for name in confounders})
        method = f"the back-door adjustment over {', '.join(class_names[z] for z in chosen)}"
        intervened, coverage = _summed(present, together, chosen)
    np.fill_diagonal(intervened, np.nan)
    return Effects(
        list(class_names), method, present, together, observed, intervened, coverage, regression
    )


def _summed(
    present: sparse.csr_array, together: np.ndarray, chosen: list[int] | None
) -> tuple[np.ndarray, np.ndarray]:
    """P(Y|do(X)) and its coverage: over the strata of the `chosen`, or else by the heuristic."""
    by_class, stratum = present.tocsc(), _strata(present, chosen or [])
    weighted, coverage = np.zeros_like(together), np.zeros_like(together)
    for x in np.flatnonzero(together.diagonal()).tolist():
        images = by_class.indices[by_class.indptr[x] : by_class.indptr[x + 1]]
        if chosen is None:
            weighted[x], coverage[x] = _over_each_class(present[images], x, together)
        else:  # X cannot confound itself.
            own = _strata(present, [z for z in chosen if z != x]) if x in chosen else stratum
            weighted[x], coverage[x] = _over_strata(present[images], own[images], own)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(coverage > 1e-12, weighted / coverage, np.nan).clip(0, 1), coverage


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
