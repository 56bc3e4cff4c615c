"""What a context objective provides. Shapes: R regions, N classes, d the feature width."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from detectron2.config import CfgNode
from torch import Tensor, nn

from ...common.errors import InputError
from ...confounders.tables import Tables
from ...dictionary import Dictionary
from ..regions import Labels

DroppedPairs = dict[int, Tensor]  # int64 (k, 2) pairs of boxes, by their image's position


class TrainingData(NamedTuple):
    """What `Objective.prepare` may learn from."""

    class_names: list[str]
    classes: Sequence[np.ndarray]  # For each image, int64 (n,)
    # Starts a pass over this process's share of the images: their positions and float32 (n, d).
    features: Callable[[], Iterator[tuple[int, np.ndarray]]]
    tables: Tables | None = None  # P(Y|X) and P(Y|do(X)), unless the classes are too many


class Objective(nn.Module):
    """As it stands, it predicts no context. A subclass overrides what it needs."""

    _seen, _filled = -1, False

    def __init__(self, feature_dim: int, num_classes: int, **options: Any) -> None:
        super().__init__()

    @classmethod
    def options(cls, cfg: CfgNode) -> dict[str, Any]:
        """The constructor's further arguments."""
        if cfg.MODEL.VC.NCC.ENABLED:
            raise InputError(
                "MODEL.VC.NCC needs the dictionary: set MODEL.VC.CONTEXT to intervention."
            )
        return {}

    def prepare(self, data: TrainingData) -> DroppedPairs:
        """Called once by every process, when the warm-up ends. Keep the result in buffers."""
        return {}

    def forget_data(self) -> None:
        """Undo `prepare`, before fine-tuning on other data."""

    def set_dictionary(self, dictionary: Dictionary) -> None:
        """Take the user's Z and P(z), if they are of use."""

    def lack(self) -> str | None:
        """What keeps it from giving a loss or scores, with the remedy."""
        return None

    def _is_ready(self, buffer: Tensor) -> bool:
        """Whether a buffer has been filled. The answer is kept, since looking waits for the GPU."""
        if self._seen != buffer._version:
            self._seen, self._filled = buffer._version, bool(buffer.any())
        return self._filled

    def rate_factor(self, parameter: str, solver: CfgNode) -> float:
        """One of its own parameters' learning rate, as a multiple of the others'."""
        return 1.0

    def loss(self, x: Tensor, labels: Labels) -> Tensor | None:
        """From features (R, d): the mean over the regions of all processes, as in `losses.py`."""
        return None

    def outputs(self, x: Tensor) -> dict[str, Tensor]:
        """Rows (R, ...) that become fields of the predicted `Instances`, and reach `scores`."""
        return {}

    def scores(
        self, outputs: Mapping[str, Tensor], labels: Labels, class_counts: Tensor
    ) -> dict[str, float]:
        """Over a whole validation set, on the CPU. `class_counts` (N,) are the training boxes'."""
        return {}

    def explain(self, x: Tensor, typical: Tensor) -> dict[str, Tensor]:
        """Probabilities (R, N) for the report, by their heading. `typical` are other features."""
        return {}


OBJECTIVES: dict[str, type[Objective]] = {}


def register_objective(name: str) -> Callable[[type[Objective]], type[Objective]]:
    """Makes a class the objective for `MODEL.VC.CONTEXT name`."""
    return lambda objective: OBJECTIVES.setdefault(name, objective)


def objective_named(name: str) -> type[Objective]:
    if name not in OBJECTIVES:
        raise InputError(
            f"MODEL.VC.CONTEXT is {name!r}; use {', '.join(OBJECTIVES)}, or import the "
            "project that has it."
        )
    return OBJECTIVES[name]


register_objective("none")(Objective)  # The paper's +Det
