"""Boxes that RoIAlign would pool as zeros, or from the wrong place, without a word."""

import numpy as np

from ..common.errors import InputError
from .images import Size


def box_faults(boxes: np.ndarray, size: Size) -> dict[int, str]:
    """What is wrong with each row that cannot be pooled. Raises if that goes for all together."""
    start, end = boxes[:, :2], boxes[:, 2:]
    outside = ((end <= 0) & (start < 0)) | ((start >= size) & (end > size))
    faults: dict[int, str] = {}
    for wrong, fault in (
        (~np.isfinite(boxes), "is not finite. Correct or remove it"),
        (end < start, "ends before it starts. Give corners, not widths, and no negative sizes"),
        (outside, f"is wholly outside the {size[0]} x {size[1]} image. Check the boxes' scale"),
    ):
        for row in np.flatnonzero(wrong.any(axis=1)).tolist() if wrong.any() else ():
            corners = ", ".join(f"{value:g}" for value in boxes[row])
            faults.setdefault(row, f"with x1, y1, x2, y2 = {corners}, {fault}")
    if not faults and len(boxes) and 0 < boxes.max() <= 1.1 and min(size) > 2:
        raise InputError(
            "The boxes all lie within the first pixel, so they seem normalised. Multiply them by "
            "the image's width and height."
        )
    return faults


def check_boxes(boxes: np.ndarray, size: Size) -> None:
    for row, fault in box_faults(boxes, size).items():
        raise InputError(f"Box {row}, {fault}.")
