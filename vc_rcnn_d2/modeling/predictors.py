"""The context predictor and its causal intervention.

Shapes: R regions, N classes, d the feature width, σ the attention width.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn


def linear(inputs: int, outputs: int, *, deviation: float, bias: bool = True) -> nn.Linear:
    layer = nn.Linear(inputs, outputs, bias=bias)
    nn.init.normal_(layer.weight, std=deviation)
    if bias:
        nn.init.zeros_(layer.bias)
    return layer


class Intervention(nn.Module):
    """The confounder term g(y) = Σ_k a_k P(z_k) z_k, with a = softmax(qᵀK / √σ)."""

    dictionary: Tensor  # Z, (N, d)
    prior: Tensor  # P(z), (N,)

    def __init__(self, feature_dim: int, num_classes: int, attention_dim: int) -> None:
        super().__init__()
        self.query = linear(feature_dim, attention_dim, deviation=0.02)  # W3
        self.key = linear(feature_dim, attention_dim, deviation=0.02)  # W4
        self.register_buffer("dictionary", torch.zeros(num_classes, feature_dim))
        self.register_buffer("prior", torch.zeros(num_classes))

    def attention(self, y: Tensor) -> Tensor:
        """(R, d) to (R, N)."""
        scores = self.query(y) @ self.key(self.dictionary).T
        return (scores / math.sqrt(self.key.out_features)).softmax(dim=1)

    def forward(self, y: Tensor) -> Tensor:
        """(R, d) to (R, d)."""
        return (self.attention(y) * self.prior) @ self.dictionary


class ContextLogits(NamedTuple):
    """The logits with which region i predicts the class of region j are from_x[i] + from_y[j]."""

    from_x: Tensor  # W1 x, (R, N)
    from_y: Tensor  # W2 g(y), (R, N)


class ContextPredictor(nn.Module):
    """P(Y | do(X)) = softmax(W1 x + W2 g(y)); with no intervention, P(Y | X) = softmax(W1 x)."""

    def __init__(
        self, feature_dim: int, num_classes: int, intervention: Intervention | None
    ) -> None:
        nn.Module.__init__(self)  # By name, since the objectives mix this class in.
        self.centre = linear(feature_dim, num_classes, deviation=0.01)  # W1
        self.intervention = intervention
        if intervention is not None:
            self.confounder = linear(feature_dim, num_classes, deviation=0.01, bias=False)  # W2

    def forward(self, features: Tensor) -> ContextLogits:
        """(R, d) to both terms of the logits."""
        from_x = self.centre(features)
        if self.intervention is None:
            return ContextLogits(from_x, torch.zeros_like(from_x))
        return ContextLogits(from_x, self.confounder(self.intervention(features)))
