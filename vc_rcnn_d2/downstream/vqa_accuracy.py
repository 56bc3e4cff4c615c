"""The VQA challenge's accuracy (Antol et al. 2015)."""

import re
from collections.abc import Sequence
from functools import lru_cache

_PUNCTUATION = ';/[]"{}()=+\\_-><@`,?!'
_NUMBER_WORDS = "zero one two three four five six seven eight nine ten"
_NUMBERS = {word: str(value) for value, word in enumerate(_NUMBER_WORDS.split())} | {"none": "0"}
# The challenge restores the apostrophes of contractions. Dropping them equates the same spellings.
_CONTRACTION = re.compile(r"(?<=n)'(?=t\b)|'(?=(?:ve|ll|d|re|clock)\b)|(?<=\bthat|\bwhat)'(?=s\b)")


@lru_cache(maxsize=1 << 18)
def normalise(answer: str) -> str:
    text = original = " ".join(answer.split())
    digits_with_comma = re.search(r"\d,\d", original)
    for mark in _PUNCTUATION:
        beside_space = f"{mark} " in original or f" {mark}" in original
        text = text.replace(mark, "" if beside_space or digits_with_comma else " ")
    words = _CONTRACTION.sub("", re.sub(r"\.(?!\d)", "", text).lower()).split()
    return " ".join(_NUMBERS.get(word, word) for word in words if word not in ("a", "an", "the"))


def credit(agreeing: int, people: int) -> float:
    """min(1, agreeing / 3), averaged over each way of leaving one person out."""
    if people == 1:
        return agreeing
    without_one_agreeing, without_another = min(1, (agreeing - 1) / 3), min(1, agreeing / 3)
    return (agreeing * without_one_agreeing + (people - agreeing) * without_another) / people


def accuracy(answer: str, human_answers: Sequence[str]) -> float:
    answer, given = answer.strip(), [one.strip() for one in human_answers]
    if len(set(given)) > 1 or len(given) == 1:  # The challenge takes unanimous answers literally.
        answer, given = normalise(answer), [normalise(one) for one in given]
    return credit(given.count(answer), len(given))
