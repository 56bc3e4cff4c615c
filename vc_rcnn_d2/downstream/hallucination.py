"""CHAIR (Rohrbach et al. 2018): how often captions name objects that are not in their image."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..common.errors import InputError, listing, reading
from ..stores import Store
from .text import tokenise

COCO_WORDS = Path(__file__).with_name("coco_words.txt")
_NO_OBJECT = "-"


class Chair:
    """An image's objects are its labels, and whatever its reference captions name."""

    def __init__(
        self, objects: Store, references: Mapping[str, Sequence[str]], words: Path = COCO_WORDS
    ) -> None:
        if missing := [key for key in references if key not in objects]:
            raise InputError(
                f"{objects} lacks {len(missing)} evaluation image(s). Add:{listing(missing, 5)}"
            )
        self._phrases = _read_phrases(words, objects.class_names)
        self._longest = max(map(len, self._phrases))
        self._truth = {
            key: {
                *(objects.read_labels(key).labels or ()),
                *(one for text in texts for one in self.named(text)),
            }
            for key, texts in references.items()
        }

    def named(self, caption: str) -> Iterator[str]:
        """The classes that a caption names, by the longest phrases: a hot dog is no dog."""
        words, place = tuple(tokenise(caption.replace("-", " "))), 0
        while place < len(words):
            phrases = (words[place : place + length] for length in range(self._longest, 0, -1))
            phrase = next((one for one in phrases if one in self._phrases), None)
            if phrase and self._phrases[phrase] != _NO_OBJECT:
                yield self._phrases[phrase]
            place += len(phrase) if phrase else 1

    def __call__(self, results: Sequence[Mapping[str, Any]]) -> dict[str, float]:
        """Per cent, but for the length. Saying less lowers CHAIR too, which the last two show."""
        said = [
            (list(self.named(one["caption"])), self._truth[str(one["image_id"])]) for one in results
        ]
        invented = np.array([sum(name not in truth for name in named) for named, truth in said])
        found, there = np.sum(
            [(len(truth.intersection(named)), len(truth)) for named, truth in said], 0
        )
        return {
            "CHAIRs": 100 * float((invented > 0).mean()),
            "CHAIRi": 100 * float(invented.sum() / max(sum(len(named) for named, _ in said), 1)),
            "object recall": 100 * float(found / max(there, 1)),
            "words": float(np.mean([len(one["caption"].split()) for one in results])),
        }


def _read_phrases(path: Path, class_names: Sequence[str]) -> dict[tuple[str, ...], str]:
    """Each class is also named by its own name. Lines for other classes are left out."""
    with reading(path, "Give UTF-8 lines of a class and its other names, with commas between."):
        lines = [line.split(",") for line in path.read_text("utf-8-sig").splitlines()]
    known = {name.casefold(): name for name in (*class_names, _NO_OBJECT)}
    listed = [
        (own, one)
        for first, *rest in lines
        if (own := known.get(first.strip().casefold()))
        for one in rest
    ]
    if path != COCO_WORDS and not listed:
        raise InputError(
            f"No line of {path} starts with a class and a comma. Name them as the labels do."
        )
    phrases: dict[tuple[str, ...], str] = {}
    for name, text in [*listed, *((name, name) for name in class_names)]:
        if words := tokenise(text.replace("-", " ").replace("_", " ")):
            *start, last = words
            phrases |= {(*start, form): name for form in (last, _plural(last))}
    return phrases


def _plural(word: str) -> str:
    if word.endswith(("s", "x", "ch", "sh")):
        return f"{word}es"
    return f"{word[:-1]}ies" if word[-1] == "y" and word[-2:-1] not in "aeiou" else f"{word}s"
