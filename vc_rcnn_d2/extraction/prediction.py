"""What each box is, and what goes with it. Shapes: n boxes, N classes.

A region's feature has seen the whole image, Y included, so nothing computed from it directly is
deconfounded. X is therefore what the box is: its class posterior, times the class-level tables.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..common.errors import InputError
from ..confounders.tables import ENOUGH_IMAGES, Tables

NO_TABLES = (
    "This model has no tables, so it gives classes only. Add them with `vc-rcnn export --weights "
    "MODEL --labels train.json --output NEW`."
)
_RIVAL = 0.02  # A class that the box may itself be is no companion of it.


class Companion(NamedTuple):
    name: str
    observed: float
    intervened: float
    base_rate: float
    support: int  # Images that have it beside the box's likeliest class

    def lift(self, kind: str) -> float:
        """How many times likelier than usual it is, "observed" or "intervened"."""
        return getattr(self, kind) / self.base_rate


@dataclass(frozen=True)
class Prediction:
    """`classes`, `observed` and `intervened` are float32 (n, N), with columns as `class_names`."""

    class_names: list[str]
    classes: np.ndarray  # What each box is
    tables: Tables | None

    @property
    def observed(self) -> np.ndarray:
        """P(Y|X): the chance that each class is in the box's image."""
        return self.classes @ self._tables.observed

    @property
    def intervened(self) -> np.ndarray:
        """P(Y|do(X)), adjusted for the confounders that were labelled."""
        return self.classes @ self._tables.intervened

    def companions(self, box: int, by: str, count: int = 5) -> list[Companion]:
        """The well-supported other classes with the highest "observed" or "intervened" lift."""
        tables, classes = self._tables, self.classes[box]
        support = np.where(
            classes < min(_RIVAL, classes.max()), tables.together[classes.argmax()], 0
        )
        columns = classes @ tables.observed, classes @ tables.intervened, tables.base_rates, support
        found = list(map(Companion, self.class_names, *(one.tolist() for one in columns)))
        enough = np.clip(
            support.max() // 4, 1, ENOUGH_IMAGES
        )  # Small data sets have few such pairs.
        return sorted(
            (one for one in found if one.support >= enough), key=lambda one: -one.lift(by)
        )[:count]

    @property
    def _tables(self) -> Tables:
        if self.tables is None:
            raise InputError(NO_TABLES)
        return self.tables
