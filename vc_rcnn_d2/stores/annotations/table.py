"""What the formats of labelled boxes share: they are parsed once, into columns."""

import math
import unicodedata
from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

NO_CLASS = "(no class)"
# The typecode of each column. A row's `numbers` are as written, in its `convention`.
COLUMNS = {
    "image": "i",
    "numbers": "d",
    "convention": "b",
    "label": "i",
    "crowd": "b",
    "origin": "q",
}
CONVENTIONS = ("xyxy", "xywh", "cxcywh")


@dataclass
class Table:
    """A reader fills this, with `add_image` and `add_box`, or column by column."""

    places: dict[str, int] = field(default_factory=dict)  # Each key's place among the images
    names: list[str | None] = field(default_factory=list)
    sizes: array = field(default_factory=lambda: array("i"))  # Widths and heights; 0 is unknown.
    labels: dict[str, int] = field(default_factory=dict)
    columns: dict[str, array] = field(
        default_factory=lambda: {name: array(code) for name, code in COLUMNS.items()}
    )
    faults: dict[int, str] = field(default_factory=dict)  # By row
    damage: dict[str, str] = field(default_factory=dict)  # By key, for a whole image
    classes: list[str] | None = None  # Where the format lists them
    class_fault: str | None = None
    is_normalised: bool = False

    def place(self, key: str) -> int:
        """An image's place, which it is given if it is new."""
        if (place := self.places.setdefault(key, len(self.names))) == len(self.names):
            self.names.append(None)
            self.sizes.extend((0, 0))
        return place

    def label(self, name: str) -> int:
        """A class name's number, which it is given if it is new."""
        return self.labels.setdefault(name, len(self.labels))

    def add_image(self, key: str, name: str | None = None, size: Iterable[object] = ()) -> None:
        """An image may be listed twice, unless the entries contradict each other."""
        place = self.place(key)
        sides = list(map(_pixels, size))
        own, before = slice(2 * place, 2 * place + 2), self.names[place]
        if len(sides) == 2 and all(sides):
            if self.sizes[own].tolist() not in ([0, 0], sides):
                self.damage[key] = "it is listed twice, with two sizes"
            self.sizes[own] = array("i", sides)
        if name and before not in (None, name):
            self.damage[key] = f"it is listed twice, as {before} and as {name}"
        self.names[place] = before or name or None

    def add_box(
        self,
        key: str,
        label: str,
        box: Sequence[float] | str,
        origin: int = -1,
        convention: str = "xyxy",
        crowd: bool = False,
    ) -> None:
        """`box` is four numbers, or why there are none. `origin` is its id or line in the file."""
        columns = self.columns
        if isinstance(box, str):
            self.faults[len(columns["image"])] = box
        columns["numbers"].extend([math.nan] * 4 if isinstance(box, str) else box)
        columns["image"].append(self.place(key))
        columns["label"].append(self.label(label))
        columns["convention"].append(CONVENTIONS.index(convention))
        columns["crowd"].append(crowd)
        columns["origin"].append(origin)

    def put_first(self, keys: Iterable[str]) -> None:
        """Order the images as in `keys`, and then the rest. It ends the adding."""
        order = list(dict.fromkeys([*keys, *self.places]))
        before = np.array([self.places[key] for key in order], np.intp)
        images = np.frombuffer(self.columns["image"], np.int32)
        images[:] = np.argsort(before)[images]
        self.sizes = array(
            "i", np.frombuffer(self.sizes, np.int32).reshape(-1, 2)[before].tobytes()
        )
        self.names = [self.names[place] for place in before]
        self.places = {key: place for place, key in enumerate(order)}

    def finished(self) -> "Parsed":
        arrays: dict[str, np.ndarray] = {
            name: np.frombuffer(own, own.typecode) for name, own in self.columns.items()
        }
        images = arrays.pop("image")
        arrays["order"] = np.argsort(images, kind="stable").astype(np.int32)
        arrays["starts"] = np.append(0, np.bincount(images, minlength=len(self.names)).cumsum())
        arrays["sizes"] = np.frombuffer(self.sizes, np.int32).reshape(-1, 2)
        arrays["numbers"] = arrays["numbers"].reshape(-1, 4)
        labels = list(self.labels)
        if self.classes is None:
            labels = _one_spelling(labels, np.bincount(arrays["label"], minlength=len(labels)))
        classes = sorted(set(labels) - {NO_CLASS}) if self.classes is None else self.classes
        faults = {str(row): cause for row, cause in self.faults.items()}
        return Parsed(
            arrays,
            list(self.places),
            self.names,
            labels,
            classes,
            faults,
            self.damage,
            self.class_fault,
            self.is_normalised,
        )


def _pixels(side: object) -> int:
    """0 for a side that is not known, however the file says so."""
    try:
        return int(pixels) if 0 < (pixels := float(str(side))) < 1 << 31 else 0
    except ValueError:
        return 0


def _one_spelling(names: list[str], counts: np.ndarray) -> list[str]:
    """Typed names that differ in case or Unicode form take their commonest spelling.

    In codes of one or two letters, case is what tells the classes apart.
    """
    forms = [unicodedata.normalize("NFKC", name) for name in names]
    forms = [form.casefold() if len(form) > 2 else form for form in forms]
    spellings: dict[str, str] = {}
    for place in np.argsort(-counts, kind="stable").tolist():
        spellings.setdefault(forms[place], names[place])
    return [spellings[form] for form in forms]


@dataclass
class Parsed:
    """A `Table` in arrays and plain values. Image i has the rows order[starts[i]:starts[i + 1]]."""

    arrays: dict[str, np.ndarray]
    keys: list[str]
    names: list[str | None]
    labels: list[str]
    classes: list[str]
    faults: dict[str, str]
    damage: dict[str, str]
    class_fault: str | None
    is_normalised: bool


def four_numbers(values: object, wanted: str) -> list[float] | str:
    """The `box` of `Table.add_box`. `wanted` names the four, for the message."""
    try:
        a, b, c, d = map(float, values)  # type: ignore[call-overload]
    except (TypeError, ValueError):
        return f"has {values}, not {wanted}"
    return [a, b, c, d]


def extent(points: Sequence[float]) -> list[float]:
    """The corners around a polygon, which is x, y, x, y and so on."""
    xs, ys = points[::2], points[1::2]
    return [min(xs), min(ys), max(xs), max(ys)]


def as_id(value: object) -> int:
    """An `origin`, or -1 where the file's id is not a plain number."""
    return value if type(value) is int and 0 <= value < 1 << 63 else -1
