"""Up-Down for VQA (Anderson et al. 2018) and MCAN (Yu et al. 2019).

Both take regions (images, R, D) with their mask, the image of each question, and its words (B, T).
Both give answer logits and the attention over the regions.
"""

import torch
from torch import Tensor, nn

from .attention import masked_softmax, region_projection
from .presets import Preset
from .text import END


def _gated_tanh(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, 2 * outputs), _TanhGate())


class _TanhGate(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        value, gate = x.chunk(2, dim=-1)
        return value.tanh() * gate.sigmoid()


class UpDownAnswerer(nn.Module):
    """The question chooses regions once, and meets them in an element-wise product."""

    def __init__(self, feature_width: int, vocabulary: int, answers: int, preset: Preset) -> None:
        super().__init__()
        width = preset.width
        self.project = region_projection(feature_width, width, preset.dropout)
        self.embed = nn.Embedding(vocabulary, preset.word_width)
        self.gru = nn.GRU(preset.word_width, width, batch_first=True)
        self.relevance = nn.Sequential(
            _gated_tanh(2 * width, preset.attention_width), nn.Linear(preset.attention_width, 1)
        )
        self.question, self.image = _gated_tanh(width, width), _gated_tanh(width, width)
        self.answer = nn.Sequential(
            _gated_tanh(width, 2 * width), nn.Dropout(preset.dropout), nn.Linear(2 * width, answers)
        )

    def forward(
        self, regions: Tensor, real: Tensor, owners: Tensor, words: Tensor
    ) -> tuple[Tensor, Tensor]:
        v = self.project(regions)[owners]
        q = self.gru(self.embed(words))[0][torch.arange(len(words)), (words != END).sum(1) - 1]
        pairs = torch.cat([v, q[:, None].expand_as(v)], dim=2)
        alpha = masked_softmax(self.relevance(pairs)[..., 0], real[owners])
        return self.answer(self.question(q) * self.image((alpha[:, None] @ v)[:, 0])), alpha


class MCAN(nn.Module):
    """The encoder-decoder variant. Its SA and SGA units are a Transformer's two kinds of layer."""

    def __init__(self, feature_width: int, vocabulary: int, answers: int, preset: Preset) -> None:
        super().__init__()
        width = preset.width
        self.project = nn.Sequential(nn.Linear(feature_width, width), nn.LayerNorm(width))
        self.embed = nn.Embedding(vocabulary, preset.word_width)
        self.lstm = nn.LSTM(preset.word_width, width, batch_first=True)
        unit = width, preset.heads, 4 * width, preset.dropout
        layers = range(preset.layers)
        self.self_attention = nn.ModuleList(
            nn.TransformerEncoderLayer(*unit, batch_first=True) for _ in layers
        )
        self.guided_attention = nn.ModuleList(
            nn.TransformerDecoderLayer(*unit, batch_first=True) for _ in layers
        )
        self.reduce_words = _Reduction(width, preset.dropout)
        self.reduce_regions = _Reduction(width, preset.dropout)
        self.answer = nn.Sequential(nn.LayerNorm(2 * width), nn.Linear(2 * width, answers))

    def forward(
        self, regions: Tensor, real: Tensor, owners: Tensor, words: Tensor
    ) -> tuple[Tensor, Tensor]:
        x, real, padding = self.project(regions)[owners], real[owners], words == END
        y = self.lstm(self.embed(words))[0]
        for layer in self.self_attention:
            y = layer(y, src_key_padding_mask=padding)
        for layer in self.guided_attention:
            x = layer(x, y, tgt_key_padding_mask=~real, memory_key_padding_mask=padding)
        image, alpha = self.reduce_regions(x, real)
        return self.answer(image + self.reduce_words(y, ~padding)[0]), alpha


class _Reduction(nn.Module):
    """MCAN's attentional reduction of many rows to one."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.score = nn.Sequential(
            nn.Linear(width, width), nn.ReLU(), nn.Dropout(dropout), nn.Linear(width, 1)
        )
        self.merge = nn.Linear(width, 2 * width)

    def forward(self, rows: Tensor, real: Tensor) -> tuple[Tensor, Tensor]:
        alpha = masked_softmax(self.score(rows)[..., 0], real)
        return self.merge((alpha[:, None] @ rows)[:, 0]), alpha
