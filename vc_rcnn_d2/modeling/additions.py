"""What the frozen-trunk recipes add to the paper's loss. Each is off by default."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .losses import mean_over_regions


class PriorCorrection(nn.Module):
    """Adds a share of the log prior to the logits in training (Menon et al. 2021)."""

    offsets: Tensor

    def __init__(self, num_classes: int, share: float) -> None:
        super().__init__()
        self.share = share
        self.register_buffer("offsets", torch.zeros(num_classes), persistent=False)

    def set_counts(self, counts: Sequence[int]) -> None:
        self.offsets.copy_(self.share * torch.tensor(counts).clamp(min=1).log())

    def forward(self, logits: Tensor) -> Tensor:
        return logits + self.offsets


class Rebuilding(nn.Module):
    """A head trained on a few classes forgets what else the trunk knew, unless it is asked."""

    def __init__(self, feature_dim: int, channels: int, weight: float) -> None:
        super().__init__()
        self.decode, self.weight = nn.Linear(feature_dim, channels), weight

    def forward(self, x: Tensor, pooled: Tensor) -> Tensor:
        """The squared error of the box's normalised mean: (R, d) and (R, C, K, K) to a loss."""
        wanted = F.layer_norm(pooled.detach().to(x.dtype).mean((2, 3)), pooled.shape[1:2])
        return self.weight * mean_over_regions((self.decode(x) - wanted).square().mean(1))
