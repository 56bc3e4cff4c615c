"""Finding the pairs of boxes for which adjusting is wrong, because X → z ← Y (supplement, B.2).

Shapes: n boxes in an image, N dictionary entries, d the feature width.
"""

from collections.abc import Iterable

import numpy as np
import torch
from detectron2.utils import comm
from torch import Tensor

from ..kernels.precision import DTYPES, computing_in, native_precision
from .ncc import NCC, cached_ncc

# Enough scatter plots at a time to fill a CPU's cache, or to keep a GPU busy.
_PLOTS = {"cpu": 16, "cuda": 4096}


def collider_scores(ncc: NCC, features: Tensor, dictionary: Tensor) -> Tensor:
    """max_z min(NCC(x → z), NCC(y → z)) for all pairs: (n, d) and (N, d) to (n, n).

    The points of a scatter plot are the d coordinates of a feature and of an entry.
    """
    device = features.device
    boxes, entries = (torch.arange(len(one), device=device) for one in (features, dictionary))
    parts = torch.cartesian_prod(boxes, entries).split(_PLOTS[device.type])
    causes = torch.cat([ncc.causation(features[at[:, 0]], dictionary[at[:, 1]]) for at in parts])
    causes = causes.view(len(features), len(dictionary))
    return torch.cat([torch.minimum(rows[:, None], causes).amax(2) for rows in causes.split(32)])


def find_collider_pairs(
    features: Iterable[tuple[int, np.ndarray]], dictionary: Tensor, share: float
) -> dict[int, Tensor]:
    """The `share` of all ordered pairs that score highest, as (k, 2) rows by image position."""
    device, own = dictionary.device, {}
    ncc = cached_ncc().to(device)
    for place, image in features:
        if len(image) > 1:
            rows = torch.from_numpy(image).to(device)
            with computing_in(DTYPES[native_precision(device)], device):
                scores = collider_scores(ncc, rows, dictionary)
            own[place] = scores.fill_diagonal_(-1).cpu().numpy()
    scored = {place: scores for part in comm.all_gather(own) for place, scores in part.items()}
    if not scored:
        return {}
    every_pair = np.concatenate([scores[scores >= 0] for scores in scored.values()])
    threshold = np.quantile(every_pair, 1 - share, method="higher")
    dropped = {place: np.argwhere(scores > threshold) for place, scores in scored.items()}
    return {place: torch.from_numpy(pairs) for place, pairs in dropped.items() if len(pairs)}


def pair_mask(dropped: Tensor, boxes: int) -> Tensor:
    mask = torch.ones(boxes, boxes, dtype=torch.bool)
    mask[dropped[:, 0], dropped[:, 1]] = False
    return mask
