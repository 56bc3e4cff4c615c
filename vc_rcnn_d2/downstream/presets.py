"""Each model at its published size, and at one that a CPU can train."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Preset:
    width: int
    word_width: int
    epochs: int
    rate: float
    images_per_batch: int  # An image brings all of its captions or questions.
    dropout: float
    least_count: int  # Rarer words or answers are left out of the vocabulary.
    attention_width: int = 512
    layers: int = 6  # Of AoANet's refining encoder, and of each half of MCAN
    heads: int = 8
    cider_epochs: int = 0
    cider_rate: float = 5e-5
    beam: int = 1


_SMALL_CAPTIONER = Preset(
    width=128,
    word_width=128,
    epochs=4,
    rate=8e-3,
    images_per_batch=16,
    dropout=0.2,
    least_count=5,
    attention_width=64,
    layers=1,
    heads=4,
    cider_epochs=1,
    cider_rate=2e-4,
    beam=3,
)
_SMALL_ANSWERER = replace(
    _SMALL_CAPTIONER,
    epochs=8,
    rate=2e-3,
    images_per_batch=24,
    least_count=3,
    cider_epochs=0,
    beam=1,
)
_AOANET = Preset(1024, 1024, 25, 2e-4, 10, 0.5, 5, cider_epochs=15, cider_rate=2e-5, beam=2)

PRESETS = {
    "published": {
        "updown-captioner": Preset(1000, 1000, 30, 5e-4, 10, 0.5, 5, cider_epochs=20, beam=5),
        "aoanet": _AOANET,
        "aoanet-dagger": replace(_AOANET, layers=0),
        "updown-vqa": Preset(512, 300, 15, 2e-3, 96, 0.3, 9),
        "mcan": Preset(512, 300, 13, 1e-4, 12, 0.1, 9),
    },
    "small": {
        "updown-captioner": _SMALL_CAPTIONER,
        "aoanet": _SMALL_CAPTIONER,
        "aoanet-dagger": replace(_SMALL_CAPTIONER, layers=0),
        "updown-vqa": _SMALL_ANSWERER,
        "mcan": replace(_SMALL_ANSWERER, rate=1e-3, dropout=0.1, layers=2),
    },
}
