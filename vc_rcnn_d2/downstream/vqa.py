"""Visual question answering as classification, with each answer's accuracy as its soft target."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..common.errors import MISSHAPEN, InputError, parse_each, reading
from ..common.files import read_json
from ..stores.keys import key_of_id
from .answerers import MCAN, UpDownAnswerer
from .presets import Preset
from .regions import Regions
from .task import Attention, Phase, Task, owners_of
from .text import Vocabulary, as_text
from .vqa_accuracy import accuracy, credit, normalise

_MAX_WORDS = 14
_REMEDY = "Give VQA question files and their annotation files."


class Question(NamedTuple):
    id: Any
    text: str
    answers: Sequence[str] = ()  # Ten people's, or only the most frequent, or none in a test set
    answer_type: str | None = None


Questions = Mapping[str, Sequence[Question]]


def read_questions(paths: Sequence[Path]) -> dict[str, list[Question]]:
    """VQA v2 question files and their annotation files, in any order."""
    asked: dict[str, tuple[str, Question]] = {}
    answered: dict[str, dict[str, Any]] = {}
    for path in paths:
        with reading(path, _REMEDY, *MISSHAPEN):
            content = read_json(path)
            if "questions" not in content and "annotations" not in content:
                raise ValueError("it has neither questions nor annotations")
            questions, annotations = content.get("questions", ()), content.get("annotations", ())
        asked |= parse_each(_question, questions, f"{path}, question", _REMEDY)
        answered |= parse_each(_answers, annotations, f"{path}, annotation", _REMEDY)
    if not asked or (answered and asked.keys() != answered.keys()):
        odd = min(asked.keys() ^ answered.keys(), default="any")
        raise InputError(
            f"{', '.join(map(str, paths))} do not hold both question {odd} and its answers. Give "
            "each question file with its own annotation file."
        )
    by_image = defaultdict(list)
    for key, (image, question) in asked.items():
        by_image[image].append(question._replace(**answered.get(key, {})))
    return dict(by_image)


def _question(entry: dict[str, Any]) -> tuple[str, tuple[str, Question]]:
    question = Question(entry["question_id"], as_text(entry["question"]))
    return key_of_id(question.id), (key_of_id(entry["image_id"]), question)


def _answers(entry: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    given = [one["answer"] for one in entry.get("answers", ())] or [entry["multiple_choice_answer"]]
    fields = {"answers": list(map(str, given)), "answer_type": entry.get("answer_type")}
    return key_of_id(entry["question_id"]), fields


class Answering(Task):
    def __init__(self, training: Questions, test: Questions, preset: Preset) -> None:
        self.training, self.test, self.preset = training, test, preset
        questions = [question for own in training.values() for question in own]
        if not questions[0].answers:
            raise InputError("The training questions have no answers. Add their annotation file.")
        self.vocabulary = Vocabulary((question.text for question in questions), least_count=2)

        most_frequent = [Counter(question.answers).most_common(1)[0][0] for question in questions]
        counts = Counter(map(normalise, most_frequent))
        spellings = {
            normalise(one): one for one, _ in reversed(Counter(most_frequent).most_common())
        }
        kept = sorted(answer for answer, count in counts.items() if count >= preset.least_count)
        if not kept:
            raise InputError(f"No answer occurs {preset.least_count} times. Give more questions.")
        self.answers = [spellings[answer] for answer in kept]
        self._numbers = {answer: number for number, answer in enumerate(kept)}

        single = all(len(question.answers) == 1 for own in test.values() for question in own)
        self.main_score = "single-answer accuracy" if single else "accuracy"
        if single:
            self.note = "With one answer a question, not ten, this is not the official accuracy."

    def build_model(self, name: str, feature_width: int) -> nn.Module:
        kind = MCAN if name == "mcan" else UpDownAnswerer
        model: Any = kind(feature_width, len(self.vocabulary), len(self.answers), self.preset)
        # Starting from even odds for every answer would spend the first steps unlearning them.
        nn.init.constant_(model.answer[-1].bias, -np.log(len(self.answers)))
        return model

    def phases(self) -> list[Phase]:
        return [Phase("soft targets", self.loss, self.preset.epochs, self.preset.rate)]

    def _ask(
        self, model: nn.Module, regions: Regions, source: Questions
    ) -> tuple[list[Question], Tensor, Tensor]:
        groups, device = [source[key] for key in regions.keys], regions.real.device
        questions = [question for own in groups for question in own]
        words = self.vocabulary.encode([question.text for question in questions], _MAX_WORDS)
        owners = owners_of(groups, device)
        return questions, *model(regions.features, regions.real, owners, words.to(device))

    def loss(self, model: nn.Module, regions: Regions) -> Tensor:
        questions, logits, _ = self._ask(model, regions, self.training)
        targets = np.zeros(logits.shape, np.float32)
        for row, question in zip(targets, questions, strict=True):
            for answer, count in Counter(map(normalise, question.answers)).items():
                if answer in self._numbers:
                    row[self._numbers[answer]] = credit(count, len(question.answers))
        wanted = torch.from_numpy(targets).to(logits.device)
        return F.binary_cross_entropy_with_logits(logits, wanted, reduction="sum") / len(logits)

    def predict(self, model: nn.Module, regions: Regions) -> list[dict[str, Any]]:
        questions, logits, _ = self._ask(model, regions, self.test)
        return [
            {"question_id": question.id, "answer": self.answers[number]}
            for question, number in zip(questions, logits.argmax(1).tolist(), strict=True)
        ]

    def score(self, results: list[dict[str, Any]]) -> dict[str, float]:
        said = {result["question_id"]: result["answer"] for result in results}
        groups = defaultdict(list)
        for question in (one for own in self.test.values() for one in own if one.answers):
            for group in filter(None, [self.main_score, question.answer_type]):
                groups[group].append(accuracy(said[question.id], question.answers))
        return {group: 100 * float(np.mean(values)) for group, values in groups.items()}

    def attention(self, model: nn.Module, regions: Regions) -> Attention:
        questions, logits, weights = self._ask(model, regions, self.test)
        answers = [self.answers[number] for number in logits.argmax(1).tolist()]
        labels = [f"{one.text} {answer}" for one, answer in zip(questions, answers, strict=True)]
        return Attention("", list(zip(labels, weights, strict=True))[:4])
