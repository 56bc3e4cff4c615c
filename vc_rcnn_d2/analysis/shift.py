"""Whether a box is recognised as well without its class's usual companions as with them.

Shapes: R boxes, M images, N classes, B resamples.
"""

import numpy as np
from scipy import sparse

# A companion is in this share of a class's images, and that many times as often as in all images.
_OFTEN, _LIFT = 0.2, 1.5


def usual_companions(present: np.ndarray) -> np.ndarray:
    """bool (N, N), indexed [class, companion], from which classes the images have, (M, N)."""
    together = present.T.astype(float) @ present
    given = together / together.diagonal().clip(min=1)[:, None]
    return (given >= _OFTEN) & (given >= _LIFT * present.mean(0)) & ~np.eye(len(given), dtype=bool)


def accuracies(
    right: np.ndarray,
    classes: np.ndarray,
    accompanied: np.ndarray,
    images: np.ndarray,
    weights: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """In per cent, (B,) each: with companions, and without. `weights` (B, M) draws the images.

    Both sides weigh the classes alike, as Mantel and Haenszel do, so that the gap is not one
    between easy classes and hard ones. A class with boxes on one side only has no weight.
    """

    def by_class(chosen: np.ndarray) -> np.ndarray:
        shape = weights.shape[1], classes.max() + 1
        return weights @ sparse.csr_array((chosen.astype(float), (images, classes)), shape)

    sides = accompanied, ~accompanied
    counts = [by_class(side) for side in sides]
    shares = counts[0] * counts[1] / (counts[0] + counts[1]).clip(min=1)
    with np.errstate(invalid="ignore"):
        with_them, without = (
            100 * (shares * by_class(side & right) / count.clip(min=1)).sum(1) / shares.sum(1)
            for side, count in zip(sides, counts, strict=True)
        )
    return with_them, without
