"""Attention over the regions, and what else the four models share."""

import math

import torch
from torch import Tensor, nn


def masked_softmax(scores: Tensor, real: Tensor) -> Tensor:
    return scores.masked_fill(~real, -math.inf).softmax(-1)


def masked_mean(rows: Tensor, real: Tensor) -> Tensor:
    return (rows * real[..., None]).sum(1) / real.sum(1, keepdim=True)


class AdditiveAttention(nn.Module):
    """α = softmax(wᵀ tanh(W_v v + W_h h)). The keys W_v v are computed once for all words."""

    def __init__(self, width: int, attention_width: int) -> None:
        super().__init__()
        self.key, self.query = (nn.Linear(width, attention_width) for _ in range(2))
        self.score = nn.Linear(attention_width, 1)

    def forward(self, query: Tensor, keys: Tensor, real: Tensor) -> Tensor:
        """(B, H) and (B, R, A) to weights (B, R)."""
        scores = self.score(torch.tanh(keys + self.query(query)[:, None]))
        return masked_softmax(scores[..., 0], real)


class AttentionOnAttention(nn.Module):
    """Multi-head attention whose result is gated by how well it answers the query (AoANet)."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.key_and_value = nn.Linear(width, width), nn.Linear(width, 2 * width)
        self.information_and_gate = nn.Sequential(nn.Linear(2 * width, 2 * width), nn.GLU())

    def forward(self, queries: Tensor, memory: Tensor, real: Tensor) -> tuple[Tensor, Tensor]:
        """(B, Q, H) and `key_and_value` of the regions, to (B, Q, H) and weights (B, Q, R)."""
        q, k, v = (
            rows.unflatten(2, (self.heads, -1)).transpose(1, 2)
            for rows in (self.query(queries), *memory.chunk(2, dim=2))
        )
        weights = masked_softmax(q @ k.mT / math.sqrt(q.shape[-1]), real[:, None, None])
        attended = (weights @ v).transpose(1, 2).flatten(2)
        return self.information_and_gate(torch.cat([attended, queries], dim=2)), weights.mean(1)


def region_projection(feature_width: int, width: int, dropout: float) -> nn.Module:
    """Normalised, so that settings are not compared by the size of their features' values."""
    layers = nn.Linear(feature_width, width), nn.LayerNorm(width), nn.ReLU(), nn.Dropout(dropout)
    return nn.Sequential(*layers)
