"""RoIAlign as two small matrix products for each box, on the CPU.

A bin's bilinear samples lie on a grid, so its weight on a pixel is a row weight times a column
weight. In that form RoIAlign also commutes with the FPN's output convolution.

Shapes: n boxes, C channels, K outputs along an axis of L pixels.
"""

from typing import Any

import torch
import torch.nn.functional as F
from detectron2.layers import Conv2d, ROIAlign
from torch import Tensor


def roi_align(maps: Tensor, rois: Tensor, align: ROIAlign) -> Tensor:
    """`align(maps, rois)`, without leaving the channels-last layout."""
    return _WeightedSums.apply(maps, rois[:, 0].long(), *_weights(maps, rois, align))


def pool_then_convolve(maps: Tensor, conv: Conv2d, rois: Tensor, align: ROIAlign) -> Tensor:
    """`align(conv(maps), rois)` for a 3 × 3 convolution, applied to 49 bins and not to the map."""
    rows, columns = _weights(maps, rois, align)
    neighbourhoods = _WeightedSums.apply(maps, rois[:, 0].long(), _shifts(rows), _shifts(columns))
    pooled = F.conv2d(neighbourhoods, conv.weight, stride=3)
    # Samples beyond the map count as zero, bias included.
    coverage = rows.sum(2)[:, :, None, None] * columns.sum(2)[:, None, :, None]
    return pooled + (coverage.to(pooled.dtype) * conv.bias.to(pooled.dtype)).permute(0, 3, 1, 2)


def _weights(maps: Tensor, rois: Tensor, align: ROIAlign) -> tuple[Tensor, Tensor]:
    x1, y1, x2, y2 = (rois[:, 1:] * align.spatial_scale - 0.5 * align.aligned).unbind(1)
    return (
        _axis_weights(y1, y2, maps.shape[2], align.output_size[0], align),
        _axis_weights(x1, x2, maps.shape[3], align.output_size[1], align),
    )


def _axis_weights(start: Tensor, end: Tensor, length: int, bins: int, align: ROIAlign) -> Tensor:
    """Each bin's weight on each pixel of one axis: (n, K, L)."""
    extent = end - start if align.aligned else (end - start).clamp(min=1)
    start, size = start[:, None, None], (extent / bins)[:, None, None]
    ratio = align.sampling_ratio
    count = torch.full_like(size, ratio) if ratio > 0 else size.ceil()
    sample = torch.arange(max(count.flatten().tolist(), default=0))

    bin_start = start + torch.arange(bins)[:, None] * size
    position = bin_start + (sample + 0.5) * size / count.clamp(min=1)
    share = ((sample < count) & (position >= -1) & (position <= length)) / count.clamp(min=1)
    position = position.clamp(0, length - 1)
    before, past = position.long(), position.frac()
    weights = torch.zeros(len(start), bins, length)
    weights.scatter_add_(2, before, share * (1 - past))
    return weights.scatter_add_(2, (before + 1).clamp(max=length - 1), share * past)


def _shifts(weights: Tensor) -> Tensor:
    """Each bin moved by -1, 0 and 1 pixels, for the kernel's taps: (n, K, L) to (n, 3K, L)."""
    padded = F.pad(weights, (1, 1))
    return torch.stack([padded[..., 2:], weights, padded[..., :-2]], dim=2).flatten(1, 2)


def _spans(weights: Tensor) -> list[slice]:
    """For each box, the pixels between its first and its last non-zero weight."""
    used = (weights.sum(1) > 0).byte()
    first, after = used.argmax(1), used.shape[1] - used.flip(1).argmax(1)
    return [slice(*ends) for ends in zip(first.tolist(), after.tolist(), strict=True)]


class _WeightedSums(torch.autograd.Function):
    """out[b, c, i, j] = Σ_yx rows[b, i, y] columns[b, j, x] maps[images[b], c, y, x], in float32.

    Autograd would allocate a gradient the size of the whole map for every box.
    """

    @staticmethod
    @torch.autocast("cpu", enabled=False)
    def forward(ctx: Any, maps: Tensor, images: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
        pixels = maps.permute(0, 2, 3, 1)
        ctx.shape = pixels.shape
        ctx.windows = list(zip(images.tolist(), _spans(rows), _spans(columns), strict=True))
        ctx.save_for_backward(rows, columns)
        out = maps.new_empty(len(rows), rows.shape[1], columns.shape[1], maps.shape[1])
        for box, (image, ys, xs) in enumerate(ctx.windows):
            out[box] = _both_sides(rows[box, :, ys], pixels[image, ys, xs], columns[box, :, xs])
        return out.permute(0, 3, 1, 2)

    @staticmethod
    @torch.autocast("cpu", enabled=False)
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        rows, columns = ctx.saved_tensors
        bins = grad.permute(0, 2, 3, 1)
        pixels = grad.new_zeros(ctx.shape)
        for box, (image, ys, xs) in enumerate(ctx.windows):
            spread = _both_sides(rows[box, :, ys].T, bins[box], columns[box, :, xs].T)
            pixels[image, ys, xs].add_(spread.to(grad.dtype))
        return pixels.permute(0, 3, 1, 2), None, None, None


def _both_sides(left: Tensor, patch: Tensor, right: Tensor) -> Tensor:
    """left (I, H), patch (H, W, C) and right (J, W) to (I, J, C)."""
    rows = (left @ patch.float().flatten(1)).view(len(left), *patch.shape[1:])
    return torch.bmm(right.expand(len(left), -1, -1), rows)
