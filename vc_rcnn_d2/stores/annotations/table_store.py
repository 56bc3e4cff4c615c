"""A parsed table of boxes, as a source."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from ...common.errors import InputError
from ..record import Record, to_corners
from ..store import Store
from .table import CONVENTIONS, Parsed


class TableStore(Store):
    """An image's boxes are all its annotations, crowds included, in the file's order."""

    is_drawn = True
    origin = "box"  # What the file calls the thing that `origin` numbers

    def __init__(self, path: Path, parsed: Parsed, files: Sequence[Path | str] = ()) -> None:
        super().__init__(path)
        self._parsed, self._files = parsed, files or [path]
        self.names = dict(zip(parsed.keys, parsed.names, strict=True))
        self._places = {key: place for place, key in enumerate(parsed.keys)}

    @property
    def class_names(self) -> list[str]:
        """Faulty classes stop only those who ask for them: the boxes are still good."""
        if self._parsed.class_fault:
            raise InputError(self._parsed.class_fault)
        return self._parsed.classes

    def class_counts(self) -> Counter[str]:
        if len(self.names) < len(self._places):
            return super().class_counts()
        arrays = self._parsed.arrays
        counts = np.bincount(arrays["label"][arrays["crowd"] == 0]).tolist()
        totals: Counter[str] = Counter()
        for name, count in zip(self._parsed.labels, counts, strict=False):
            totals[name] += count
        return +totals

    def load(self, key: str, with_features: bool) -> Record:
        parsed, rows = self._parsed, self._rows(key)
        if key in parsed.damage:
            raise ValueError(parsed.damage[key])
        record, boxes = self.read_labels(key), parsed.arrays["numbers"][rows].astype(np.float64)
        conventions = parsed.arrays["convention"][rows]
        for number in set(conventions.tolist()) if self.box_format is None else ():
            own = conventions == number
            boxes[own] = to_corners(boxes[own], CONVENTIONS[number])
        width, height = parsed.arrays["sizes"][self._places[key]].tolist()
        record.size = (width, height) if width else None
        record.boxes, record.shares = (None, boxes) if parsed.is_normalised else (boxes, None)
        if parsed.faults:
            causes = (parsed.faults.get(str(row)) for row in rows.tolist())
            record.faults = {
                row: f"{self.name_of_row(key, row)} {cause}"
                for row, cause in enumerate(causes)
                if cause
            }
        return record

    def read_labels(self, key: str) -> Record:
        parsed, rows = self._parsed, self._rows(key)
        if key in parsed.damage and not len(rows):
            return self.read(key)  # Which raises: its labels are unknown, not none.
        labels = [parsed.labels[number] for number in parsed.arrays["label"][rows].tolist()]
        return Record(key, labels=labels, crowd=parsed.arrays["crowd"][rows] != 0)

    def name_of_row(self, key: str, row: int) -> str:
        number = self._parsed.arrays["origin"][self._rows(key)[row]]
        return f"{self.origin} {number}" if number >= 0 else f"box {row}"

    def files(self) -> Iterable[Path | str]:
        return self._files

    def _rows(self, key: str) -> np.ndarray:
        arrays, place = self._parsed.arrays, self._places[key]
        return arrays["order"][arrays["starts"][place] : arrays["starts"][place + 1]]
