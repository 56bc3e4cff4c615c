"""Eq. 6 of the paper, L(x) = L_self(x) + (1/K) Σ_i L_context(x, y_i), averaged over regions.

Shapes: B images, R regions in all, n regions in the fullest image, N classes.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from detectron2.utils.comm import get_world_size
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ..common.distributed import sum_over_processes
from .predictors import ContextLogits


def self_loss(logits: Tensor, classes: Tensor) -> Tensor:
    """L_self: the cross-entropy of logits (R, N) for classes (R,)."""
    return mean_over_regions(F.cross_entropy(logits, classes, reduction="none"))


def mean_over_regions(losses: Tensor, regions: int | None = None) -> Tensor:
    """Over the regions of all processes; 0 where there are none. `regions` leaves padding out."""
    # Gradients are averaged over processes, so this divisor gives the mean over the global batch.
    total = sum_over_processes(
        losses.new_full((), len(losses) if regions is None else regions, dtype=torch.long)
    )
    return losses.sum() / (total.clamp(min=1) / get_world_size())


def context_loss(
    logits: ContextLogits,
    classes: Tensor,
    regions_per_image: Sequence[int],
    pair_masks: Sequence[Tensor | None] = (),
) -> Tensor:
    """A region's partners are the others in its image; a lone region adds nothing.

    Where `pair_masks[image][i, j]` is false, j is no partner of i.
    """

    def by_image(rows: Tensor) -> Tensor:
        return pad_sequence(list(rows.split(list(regions_per_image))), batch_first=True)

    real = by_image(torch.ones_like(classes, dtype=torch.bool))
    partners = real[:, :, None] & real[:, None, :]
    partners.diagonal(dim1=1, dim2=2).fill_(False)
    for image, mask in enumerate(pair_masks):
        if mask is not None:
            partners[image, : len(mask), : len(mask)] &= mask

    losses = pair_log_loss(by_image(logits.from_x), by_image(logits.from_y), by_image(classes))
    per_region = losses.where(partners, 0).sum(2) / partners.sum(2).clamp(min=1)
    return mean_over_regions(per_region, len(classes))


def pair_log_loss(from_x: Tensor, from_y: Tensor, classes: Tensor) -> Tensor:
    """-log softmax(from_x[i] + from_y[j])[classes[j]] for all i and j: (B, n, N) to (B, n, n).

    The softmax's denominator Σ_c exp(x_ic) exp(y_jc) is a matrix product, so the n × n × N logits
    never exist. float64 keeps it from underflowing where the two terms disagree.
    """
    log_x, log_y = from_x.double().log_softmax(2), from_y.double().log_softmax(2)
    log_denominator = (log_x.exp() @ log_y.exp().mT).log()
    true_x = log_x.gather(2, classes[:, None, :].expand_as(log_denominator))
    true_y = log_y.gather(2, classes[:, :, None]).mT
    return (log_denominator - true_x - true_y).to(from_x.dtype)
