"""Each model at its published size, and at one that a CPU can train."""

from dataclasses import dataclass, replace
from functools import partial


@dataclass(frozen=True)
class Preset:
    width: int
    word_width: int
    epochs: int
    rate: float
    images_per_batch: int = 10  # An image brings all of its captions or questions.
    dropout: float = 0.5
    least_count: int = 5  # Rarer words or answers are left out of the vocabulary.
    attention_width: int = 512
    layers: int = 6  # Of AoANet's refining encoder, and of each half of MCAN
    heads: int = 8
    cider_epochs: int = 0
    cider_rate: float = 5e-5
    beam: int = 1

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not (value > 0 or (value == 0 and name in ("dropout", "layers", "cider_epochs"))):
                raise ValueError(f"{name} is too small")
        if self.dropout >= 1 or self.width % self.heads:
            raise ValueError("dropout must be below 1, and width a multiple of heads")


_SMALL_CAPTIONER = Preset(
    width=128,
    word_width=128,
    epochs=4,
    rate=8e-3,
    images_per_batch=16,
    dropout=0.2,
    attention_width=64,
    layers=1,
    heads=4,
    cider_epochs=1,
    cider_rate=2e-4,
    beam=3,
)
_SMALL_ANSWERER = replace(
    _SMALL_CAPTIONER, epochs=8, rate=2e-3, images_per_batch=24, least_count=3, cider_epochs=0
)
_UP_DOWN = Preset(width=1000, word_width=1000, epochs=30, rate=5e-4, cider_epochs=20, beam=5)
_AOANET = Preset(
    width=1024, word_width=1024, epochs=25, rate=2e-4, cider_epochs=15, cider_rate=2e-5, beam=2
)
_ANSWERER = partial(Preset, width=512, word_width=300, least_count=9)

PRESETS = {
    "published": {
        "updown-captioner": _UP_DOWN,
        "aoanet": _AOANET,
        "aoanet-dagger": replace(_AOANET, layers=0),
        "updown-vqa": _ANSWERER(epochs=15, rate=2e-3, images_per_batch=96, dropout=0.3),
        "mcan": _ANSWERER(epochs=13, rate=1e-4, images_per_batch=12, dropout=0.1),
    },
    "small": {
        "updown-captioner": _SMALL_CAPTIONER,
        "aoanet": _SMALL_CAPTIONER,
        "aoanet-dagger": replace(_SMALL_CAPTIONER, layers=0),
        "updown-vqa": _SMALL_ANSWERER,
        "mcan": replace(_SMALL_ANSWERER, rate=1e-3, dropout=0.1, layers=2),
    },
}
