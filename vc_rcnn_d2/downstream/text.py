"""Words as numbers."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

END, UNKNOWN = 0, 1  # END also starts a caption, and pads.


def as_text(value: object) -> str:
    """On one line: the toolkit's tokeniser would shift every caption after a line break."""
    if not isinstance(value, str):
        raise ValueError(f"its text is {value!r}")
    return " ".join(value.split())


def tokenise(text: str) -> list[str]:
    """Lower case without punctuation; hyphens stay, and clitics such as 's stand alone."""
    return re.findall(r"\w+(?:-\w+)*|(?<=\w)'\w+", text.lower())


class Vocabulary:
    def __init__(self, texts: Iterable[str], least_count: int) -> None:
        counts = Counter(word for text in texts for word in [*tokenise(text), "<end>"])
        ends = counts.pop("<end>")
        common = sorted(word for word, count in counts.items() if count >= least_count)
        self.words = ["<end>", "<unknown>", *common]
        kept = [counts[word] for word in common]
        occurrences = torch.tensor([ends, counts.total() - sum(kept) + 1, *kept])
        self.frequencies = occurrences / occurrences.sum()
        self._numbers = {word: number for number, word in enumerate(self.words)}

    def __len__(self) -> int:
        return len(self.words)

    def encode(self, texts: Sequence[str], max_words: int) -> Tensor:
        """(B, T), padded with END. No row is empty."""
        rows = [
            [self._numbers.get(w, UNKNOWN) for w in tokenise(text)[:max_words]] for text in texts
        ]
        return pad_sequence([torch.tensor(row or [UNKNOWN]) for row in rows], batch_first=True)

    def decode(self, words: Tensor) -> list[str]:
        return [" ".join(self.words[word] for word in row if word != END) for row in words.tolist()]
