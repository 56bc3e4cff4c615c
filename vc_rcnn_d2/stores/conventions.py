"""The ways of writing a box as four numbers, and telling when a source is read in the wrong one."""

import copy
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from ..common.errors import InputError
from .keys import scattered
from .record import BOX_FORMATS, to_corners
from .store import Store

Size = tuple[int, int]

_IMAGES_JUDGED = 400
_LEEWAY = 0.02  # The share of a side by which annotators and detectors overshoot
# Crowd data sets box the hidden parts of people, and so put about a seventh of their boxes outside.
_TOO_MANY, _AT_LEAST, _FITTING = 0.2, 3, 0.02


def check_box_format(source: Store, measure: Callable[[str], Size] | None = None) -> None:
    """Refuse a source whose boxes do not fit their images as read, but would if read otherwise.

    `measure` gives an image's size where the source states none.
    """
    for part in source.parts():
        if part.first(with_features=False) is None:
            part.read(next(iter(part.names)))  # What is wrong with every record is said once.
        if part.box_format is not None:
            continue
        boxes, frames = _sample(part, measure)
        misfits = _misfits(boxes, frames)
        if misfits < max(_AT_LEAST, _TOO_MANY * len(boxes)):
            continue
        written, frames = _sample(part.read_as("xyxy"), measure)
        fitting = [
            f"--box-format {name} ({meaning})"
            for name, meaning in BOX_FORMATS.items()
            if _misfits(to_corners(written, name), frames) <= _FITTING * len(written)
        ]
        if fitting:
            raise InputError(
                f"{misfits} of {len(boxes)} boxes sampled from {part.path} leave their images or "
                f"end before they start. They would fit with {' or '.join(fitting)}. If they are "
                "right as they are, name their own convention with --box-format."
            )


def _sample(source: Store, measure: Callable[[str], Size] | None) -> tuple[np.ndarray, np.ndarray]:
    """Boxes (R, 4), and the width and height of each one's image."""
    rows, source = [np.zeros((0, 6))], copy.copy(source)
    source.is_drawn = False  # Many backwards boxes are the sign of another convention.
    for record in source.readable(scattered(source.names)[:_IMAGES_JUDGED], with_features=False):
        with suppress(KeyError, InputError):  # A missing picture is reported by the job itself.
            if record.boxes is not None and (
                size := record.size or (measure and measure(record.key))
            ):
                rows.append(np.hstack([record.boxes, np.tile(size, (len(record.boxes), 1))]))
    table = np.concatenate(rows)
    return table[:, :4], table[:, 4:]


def _misfits(corners: np.ndarray, frames: np.ndarray) -> int:
    start, end, leeway = corners[:, :2], corners[:, 2:], _LEEWAY * frames + 1
    return int(((end < start) | (start < -leeway) | (end > frames + leeway)).any(1).sum())
