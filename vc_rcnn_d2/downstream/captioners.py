"""Up-Down (Anderson et al. 2018) and AoANet (Huang et al. 2019), one word at a time."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from .attention import AdditiveAttention, AttentionOnAttention, masked_mean, region_projection
from .presets import Preset

Tensors = tuple[Tensor, ...]  # Each has the batch first, so that beams can be reordered.


def select(tensors: Tensors, rows: Tensor) -> Tensors:
    return tuple(tensor[rows] for tensor in tensors)


class Captioner(nn.Module, ABC):
    def __init__(self, feature_width: int, vocabulary: int, preset: Preset) -> None:
        super().__init__()
        self.project = region_projection(feature_width, preset.width, preset.dropout)
        self.embed = nn.Sequential(
            nn.Embedding(vocabulary, preset.word_width), nn.Dropout(preset.dropout)
        )
        self.next_word = nn.Sequential(
            nn.Dropout(preset.dropout), nn.Linear(preset.width, vocabulary)
        )

    @abstractmethod
    def encode(self, regions: Tensor, real: Tensor) -> tuple[Tensors, Tensors]:
        """What every step reads of the image, and the state before the first word."""

    @abstractmethod
    def step(self, words: Tensor, image: Tensors, state: Tensors) -> tuple[Tensor, Tensors, Tensor]:
        """The input of `next_word`, the new state, and the attention over the regions."""

    def forward(
        self, regions: Tensor, real: Tensor, owners: Tensor, words: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Teacher forcing: text b describes image owners[b]. Gives (B, T, H) and (B, T, R)."""
        image, state = (select(tensors, owners) for tensors in self.encode(regions, real))
        outputs, attentions = [], []
        for previous in words.unbind(1):
            output, state, attention = self.step(previous, image, state)
            outputs.append(output)
            attentions.append(attention)
        return torch.stack(outputs, 1), torch.stack(attentions, 1)


class UpDownCaptioner(Captioner):
    """A top-down attention LSTM chooses regions, and a language LSTM the word."""

    def __init__(self, feature_width: int, vocabulary: int, preset: Preset) -> None:
        super().__init__(feature_width, vocabulary, preset)
        self.attention_lstm = nn.LSTMCell(2 * preset.width + preset.word_width, preset.width)
        self.attend = AdditiveAttention(preset.width, preset.attention_width)
        self.language_lstm = nn.LSTMCell(2 * preset.width, preset.width)

    def encode(self, regions: Tensor, real: Tensor) -> tuple[Tensors, Tensors]:
        v = self.project(regions)
        mean = masked_mean(v, real)
        return (v, self.attend.key(v), mean, real), (torch.zeros_like(mean),) * 4

    def step(self, words: Tensor, image: Tensors, state: Tensors) -> tuple[Tensor, Tensors, Tensor]:
        (v, keys, mean, real), (h1, c1, h2, c2) = image, state
        h1, c1 = self.attention_lstm(torch.cat([h2, mean, self.embed(words)], 1), (h1, c1))
        alpha = self.attend(h1, keys, real)
        h2, c2 = self.language_lstm(torch.cat([(alpha[:, None] @ v)[:, 0], h1], 1), (h2, c2))
        return h2, (h1, c1, h2, c2), alpha


class AoANet(Captioner):
    """With no `layers` in its preset there is no refining encoder, which is the paper's AoANet†."""

    def __init__(self, feature_width: int, vocabulary: int, preset: Preset) -> None:
        super().__init__(feature_width, vocabulary, preset)
        width = preset.width
        self.refiners = nn.ModuleList(_Refiner(width, preset.heads) for _ in range(preset.layers))
        self.lstm = nn.LSTMCell(width + preset.word_width, width)
        self.attend = AttentionOnAttention(width, preset.heads)

    def encode(self, regions: Tensor, real: Tensor) -> tuple[Tensors, Tensors]:
        a = self.project(regions)
        for refine in self.refiners:
            a = refine(a, real)
        mean = masked_mean(a, real)
        return (self.attend.key_and_value(a), mean, real), (torch.zeros_like(mean),) * 3

    def step(self, words: Tensor, image: Tensors, state: Tensors) -> tuple[Tensor, Tensors, Tensor]:
        (memory, mean, real), (h, m, context) = image, state
        h, m = self.lstm(torch.cat([self.embed(words), mean + context], 1), (h, m))
        context, alpha = (one[:, 0] for one in self.attend(h[:, None], memory, real))
        return context, (h, m, context), alpha


class _Refiner(nn.Module):
    """A' = LayerNorm(A + AoA(A, A, A))."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.attend, self.norm = AttentionOnAttention(width, heads), nn.LayerNorm(width)

    def forward(self, a: Tensor, real: Tensor) -> Tensor:
        return self.norm(a + self.attend(a, self.attend.key_and_value(a), real)[0])
