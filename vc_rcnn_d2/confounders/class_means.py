"""The dictionary: each class's mean feature over the training boxes, and its share of them."""

import logging
from collections.abc import Iterable, Sequence

import numpy as np
from detectron2.utils import comm

from ..common.errors import listing
from ..dictionary import Dictionary

logger = logging.getLogger(__name__)


def class_means(
    features: Iterable[tuple[int, np.ndarray]],
    classes: Sequence[np.ndarray],
    class_names: list[str],
    width: int,
) -> Dictionary:
    """`features` gives images' positions in `classes`, with their rows (n, `width`).

    Every process must call this with its share of the images, and all get the same result.
    """
    own = np.zeros((len(class_names), width))
    for place, rows in features:
        for number, row in zip(classes[place], rows, strict=True):
            own[number] += row
    sums = np.sum(comm.all_gather(own), axis=0)

    counts = np.bincount(np.concatenate(classes), minlength=len(class_names))
    if absent := [name for name, n in zip(class_names, counts, strict=True) if n == 0]:
        logger.warning(
            f"{len(absent)} class(es) have no boxes, so their entries and priors are zero:"
            f"{listing(absent)}"
        )
    entries = sums / counts.clip(min=1)[:, None]
    return Dictionary(entries.astype(np.float32), counts / counts.sum(), class_names)
