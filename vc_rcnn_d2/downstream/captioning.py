"""Captioning: cross-entropy, then self-critical training on CIDEr (Rennie et al. 2017)."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..common.errors import MISSHAPEN, parse_each, reading
from ..common.files import read_json
from ..stores.annotations import karpathy
from ..stores.keys import id_of_key, key_of_id
from .caption_scores import Captions, CiderReward, has_java, score_captions
from .captioners import AoANet, Captioner, UpDownCaptioner
from .decoding import MAX_WORDS, beam_search, decode
from .presets import Preset
from .regions import Regions
from .task import Attention, Phase, Task, owners_of
from .text import END, Vocabulary, as_text

_SAMPLES = 5
_REMEDY = "Give a COCO caption file, or Karpathy's dataset_*.json."


def read_captions(paths: Sequence[Path], splits: Sequence[str]) -> dict[str, list[str]]:
    """All of a COCO caption file, or the named `splits` of a Karpathy file."""
    captions: dict[str, list[str]] = defaultdict(list)
    for path in paths:
        with reading(path, _REMEDY, *MISSHAPEN):
            content = read_json(path)
            if "annotations" in content:
                found = parse_each(_coco, content["annotations"], f"{path}, annotation", _REMEDY)
            else:
                images = karpathy.images_of_splits(content, splits, path)
                found = parse_each(_karpathy, images, f"{path}, {splits[0]} image", _REMEDY)
            if not found:
                raise ValueError("it has no captions to use")
        for key, texts in found:
            captions[key] += texts
    return {key: texts for key, texts in captions.items() if texts}


def _coco(annotation: dict[str, Any]) -> tuple[str, list[str]]:
    return key_of_id(annotation["image_id"]), [as_text(annotation["caption"])]


def _karpathy(image: dict[str, Any]) -> tuple[str, list[str]]:
    key = key_of_id(image["cocoid" if "cocoid" in image else "imgid"])
    return key, [as_text(sentence["raw"]) for sentence in image["sentences"]]


class Captioning(Task):
    main_score = "CIDEr-D"

    def __init__(self, training: Captions, test: Captions, preset: Preset) -> None:
        self.training, self.test, self.preset = training, test, preset
        texts = (text for own in training.values() for text in own)
        self.vocabulary = Vocabulary(texts, preset.least_count)
        if not has_java():
            self.note = "Without Java there is no METEOR, and the tokeniser is not the toolkit's."

    @cached_property
    def reward(self) -> CiderReward:
        return CiderReward(self.training)

    def build_model(self, name: str, feature_width: int) -> Captioner:
        kind = UpDownCaptioner if name.startswith("updown") else AoANet
        model = kind(feature_width, len(self.vocabulary), self.preset)
        # Left to learn the words' frequencies, the LSTMs saturate in order to produce them.
        model.next_word[-1].bias = nn.Parameter(self.vocabulary.frequencies.log())
        return model

    def phases(self) -> list[Phase]:
        return [
            Phase("cross-entropy", self.cross_entropy, self.preset.epochs, self.preset.rate),
            Phase("CIDEr", self.self_critical, self.preset.cider_epochs, self.preset.cider_rate),
        ]

    def cross_entropy(self, model: Captioner, regions: Regions) -> Tensor:
        groups, device = [self.training[key] for key in regions.keys], regions.real.device
        captions = [text for own in groups for text in own]
        words = self.vocabulary.encode(captions, MAX_WORDS).to(device)
        previous, wanted = F.pad(words, (1, 0), value=END), F.pad(words, (0, 1), value=END)
        outputs, _ = model(regions.features, regions.real, owners_of(groups, device), previous)
        counted = F.pad(words != END, (1, 0), value=True)  # The words, and one END.
        return F.cross_entropy(model.next_word(outputs[counted]), wanted[counted])

    def self_critical(self, model: Captioner, regions: Regions) -> Tensor:
        """A sample is pushed up by as much as it beats the model's own greedy caption."""
        # In this order: autocast keeps the weights as it first cast them, with or without gradient.
        sampled, log_chance = decode(model.train(), regions.features, regions.real, _SAMPLES)
        with torch.no_grad():
            greedy, _ = decode(model.eval(), regions.features, regions.real)
        baseline = self.reward(regions.keys, self.vocabulary.decode(greedy))
        keys = [key for key in regions.keys for _ in range(_SAMPLES)]
        advantage = self.reward(keys, self.vocabulary.decode(sampled)) - baseline.repeat(_SAMPLES)
        return -(log_chance.new_tensor(advantage) * log_chance).mean()

    def predict(self, model: Captioner, regions: Regions) -> list[dict[str, Any]]:
        words, _ = beam_search(model, regions.features, regions.real, self.preset.beam)
        said = zip(regions.keys, self.vocabulary.decode(words), strict=True)
        return [{"image_id": id_of_key(key), "caption": text} for key, text in said]

    def score(self, results: list[dict[str, Any]]) -> dict[str, float]:
        said = {str(result["image_id"]): [result["caption"]] for result in results}
        return score_captions({key: self.test[key] for key in said}, said)

    def attention(self, model: Captioner, regions: Regions) -> Attention:
        words, _ = beam_search(model, regions.features, regions.real, self.preset.beam)
        previous = F.pad(words, (1, 0), value=END)
        _, weights = model(regions.features, regions.real, words.new_zeros(1), previous)
        (caption,) = self.vocabulary.decode(words)
        return Attention(caption, list(zip(caption.split(), weights[0], strict=False)))
