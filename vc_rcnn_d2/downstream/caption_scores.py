"""The COCO caption toolkit's scores, through its Python 3 package."""

import contextlib
import io
import shutil
from collections.abc import Mapping, Sequence

import numpy as np

from ..common.errors import InputError
from .text import tokenise

try:
    from pycocoevalcap.bleu.bleu import Bleu
    from pycocoevalcap.cider.cider import Cider
    from pycocoevalcap.cider.cider_scorer import CiderScorer, cook_test
    from pycocoevalcap.meteor.meteor import Meteor
    from pycocoevalcap.rouge.rouge import Rouge
    from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer
except ImportError as error:
    raise InputError("Captioning needs `pip install pycocoevalcap`.") from error

Captions = Mapping[str, Sequence[str]]


def has_java() -> bool:
    return shutil.which("java") is not None


def score_captions(references: Captions, captions: Captions) -> dict[str, float]:
    """Times 100. METEOR and the toolkit's own tokeniser need Java."""
    truth, said = _tokenised(references), _tokenised(captions)
    with contextlib.redirect_stdout(io.StringIO()):
        bleu = Bleu(4).compute_score(truth, said)[0]
    scores = {
        "BLEU-1": bleu[0],
        "BLEU-4": bleu[3],
        "ROUGE-L": Rouge().compute_score(truth, said)[0],
    }
    if has_java():
        scores["METEOR"] = Meteor().compute_score(truth, said)[0]
    scores["CIDEr-D"] = Cider().compute_score(truth, said)[0]
    return {name: 100 * float(value) for name, value in scores.items()}


def _tokenised(captions: Captions) -> dict[str, list[str]]:
    if not has_java():
        return {key: [" ".join(tokenise(text)) for text in own] for key, own in captions.items()}
    lines = {key: [{"caption": text} for text in own] for key, own in captions.items()}
    return PTBTokenizer().tokenize(lines)


class CiderReward:
    """CIDEr-D with the training set's n-gram frequencies.

    Captions end with a marker, without which training learns to stop at "with a".
    """

    def __init__(self, references: Captions) -> None:
        self._scorer = CiderScorer()
        for own in references.values():
            self._scorer.cook_append(None, [f"{' '.join(tokenise(text))} <end>" for text in own])
        self._scorer.compute_doc_freq()
        self._cooked = dict(zip(references, self._scorer.crefs, strict=True))

    def __call__(self, keys: Sequence[str], captions: Sequence[str]) -> np.ndarray:
        # The scorer takes the corpus size from this list's length, and reads only its start.
        own = [self._cooked[key] for key in keys]
        scores = []
        for start in range(0, len(own), corpus := len(self._cooked)):
            self._scorer.ctest = [
                cook_test(f"{text} <end>") for text in captions[start : start + corpus]
            ]
            self._scorer.crefs = (own[start : start + corpus] + [[]] * corpus)[:corpus]
            scores += self._scorer.compute_cider()
        return np.array(scores)
