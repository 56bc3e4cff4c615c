"""What the one training loop needs to know of a task."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from .presets import Preset
from .regions import Regions


class Phase(NamedTuple):
    name: str
    loss: Callable[[Any, Regions], Tensor]
    epochs: int
    rate: float


class Attention(NamedTuple):
    """For one image: what was said, and each labelled weighting of the regions."""

    title: str
    weights: list[tuple[str, Tensor]]


class Task(ABC):
    """`training` and `test` hold each image's captions or questions, by its id."""

    training: Mapping[str, Sequence[Any]]
    test: Mapping[str, Sequence[Any]]
    preset: Preset
    main_score: str
    note = ""

    @abstractmethod
    def build_model(self, name: str, feature_width: int) -> nn.Module: ...

    @abstractmethod
    def phases(self) -> list[Phase]: ...

    @abstractmethod
    def predict(self, model: Any, regions: Regions) -> list[dict[str, Any]]:
        """Results in the evaluation server's format."""

    @abstractmethod
    def score(self, results: list[dict[str, Any]]) -> dict[str, float]: ...

    @abstractmethod
    def attention(self, model: Any, regions: Regions) -> Attention:
        """For a batch of one image."""


def owners_of(groups: Iterable[Sequence[Any]], device: torch.device) -> Tensor:
    """For each text of the groups in turn, the number of its group."""
    return torch.repeat_interleave(torch.tensor([len(group) for group in groups])).to(device)
