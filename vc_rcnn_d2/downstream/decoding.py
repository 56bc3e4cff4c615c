"""Turning a captioner's steps into captions. After its END, a caption holds only END."""

import math

import torch
from torch import Tensor

from .captioners import Captioner, select
from .text import END, UNKNOWN

MAX_WORDS = 16


def _log_chances(model: Captioner, output: Tensor) -> Tensor:
    logits = model.next_word(output).float()
    unknown = logits.new_tensor([UNKNOWN], dtype=torch.long)
    return logits.index_fill(1, unknown, -math.inf).log_softmax(1)


def _draw(log_chances: Tensor) -> Tensor:
    """One word a row. `multinomial` would draw a random number for every word of the vocabulary."""
    cumulative = log_chances.exp().cumsum(1)
    points = torch.rand_like(cumulative[:, :1]) * cumulative[:, -1:]
    return torch.searchsorted(cumulative, points)[:, 0]


def decode(
    model: Captioner, regions: Tensor, real: Tensor, samples: int = 0
) -> tuple[Tensor, Tensor]:
    """Words (B, T) and their log-probability: greedy, or `samples` draws for each image."""
    owners = torch.arange(len(regions), device=regions.device).repeat_interleave(max(samples, 1))
    image, state = (select(tensors, owners) for tensors in model.encode(regions, real))
    words, ended = torch.full_like(owners, END), torch.zeros_like(owners, dtype=torch.bool)
    caption, total = [], regions.new_zeros(len(owners))
    for _ in range(MAX_WORDS):
        output, state, _ = model.step(words, image, state)
        chances = _log_chances(model, output)
        words = _draw(chances.detach()) if samples else chances.argmax(1)
        total = total + chances.gather(1, words[:, None])[:, 0].masked_fill(ended, 0)
        words = words.masked_fill(ended, END)
        caption.append(words)
        if (ended := words == END).all():
            break
    return torch.stack(caption, 1), total


def beam_search(
    model: Captioner, regions: Tensor, real: Tensor, beam: int
) -> tuple[Tensor, Tensor]:
    """The most probable caption found for each image, (B, T), and its log-probability."""
    images = torch.arange(len(regions), device=regions.device)
    owners = images.repeat_interleave(beam)
    image, state = (select(tensors, owners) for tensors in model.encode(regions, real))
    captions = torch.full((len(regions) * beam, 1), END, device=regions.device)
    totals = regions.new_full((len(regions), beam), -math.inf)
    totals[:, 0] = 0  # The beams start alike, so only one may branch.
    ended = torch.zeros_like(captions[:, 0], dtype=torch.bool)
    for _ in range(MAX_WORDS):
        output, state, _ = model.step(captions[:, -1], image, state)
        chances = _log_chances(model, output)
        chances[ended] = -math.inf
        chances[ended, END] = 0
        totals, best = (totals.view(-1, 1) + chances).view(len(regions), -1).topk(beam)
        parents = (best // chances.shape[1] + beam * images[:, None]).flatten()
        captions = torch.cat([captions[parents], (best % chances.shape[1]).view(-1, 1)], dim=1)
        state = select(state, parents)
        if (ended := captions[:, -1] == END).all():
            break
    return captions[::beam, 1:], totals[:, 0]
