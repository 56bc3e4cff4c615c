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
_LEAST_CHANCE, _LEAST_LIFT = 0.02, 1.2


class Companion(NamedTuple):
    """A class that goes with a box. The three chances are from 0 to 1."""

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
        """The classes with the highest "observed" or "intervened" lift, if they have support.

        The chance that the box is itself of a class is left out: that makes no companion.
        """
        tables, classes = self._tables, self.classes[box]
        support = tables.together[classes.argmax()] * (np.arange(len(classes)) != classes.argmax())
        itself = classes * (1 - tables.base_rates)
        chances = (classes @ table - itself for table in (tables.observed, tables.intervened))
        columns = (one.tolist() for one in (*chances, tables.base_rates, support))
        enough = np.clip(support.max() // 4, 1, ENOUGH_IMAGES)  # Small data sets have few pairs.
        found = [
            one
            for one in map(Companion, self.class_names, *columns)
            if one.support >= enough
            and getattr(one, by) >= _LEAST_CHANCE
            and one.lift(by) >= _LEAST_LIFT
        ]
        return sorted(found, key=lambda one: -one.lift(by))[:count]

    def one_of_each_class(self) -> list[int]:
        """The surest box of each likeliest class. The others have much the same companions."""
        surest_first = np.argsort(-self.classes.max(1), kind="stable")
        firsts = np.unique(self.classes.argmax(1)[surest_first], return_index=True)[1]
        return sorted(surest_first[firsts].tolist())

    @property
    def _tables(self) -> Tables:
        if self.tables is None:
            raise InputError(NO_TABLES)
        return self.tables
