"""The one image and box preparation that training and extraction share."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from detectron2.config import CfgNode
from detectron2.data.transforms import ResizeShortestEdge
from PIL import Image

from ..common.errors import InputError
from .boxes import check_boxes
from .images import Size

# RoIAlign takes no samples from a box with no extent, and would pool zeros.
_SMALLEST_EXTENT = 0.01


class Prepared(NamedTuple):
    pixels: np.ndarray  # uint8 (height, width, 3), in the model's channel order
    boxes: np.ndarray  # float32 (N, 4), in those pixels


@dataclass(frozen=True)
class Preparation:
    """Resizes an image and its boxes. No box is ever dropped or moved to another row."""

    short_side: int  # 0 keeps the image's own size.
    longest_side: int
    channel_order: str = "RGB"
    like_authors: bool = False
    # A detector's fingerprint holds the text of the fields above.
    size_multiple: int = field(default=1, repr=False)
    interpolation: str = field(default="bilinear", repr=False)
    flip: bool = field(default=False, repr=False)

    @classmethod
    def from_config(cls, cfg: CfgNode) -> "Preparation":
        """The test-time preparation."""
        if cfg.INPUT.FORMAT not in ("RGB", "BGR"):
            raise InputError(f"INPUT.FORMAT is {cfg.INPUT.FORMAT!r}; use RGB or BGR.")
        if cfg.MODEL.VC.CONVENTIONS not in ("detectron2", "authors"):
            raise InputError("MODEL.VC.CONVENTIONS must be detectron2 or authors.")
        authors = cfg.MODEL.VC.CONVENTIONS == "authors"
        if cfg.INPUT.INTERPOLATION.upper() not in Image.Resampling.__members__:
            raise InputError(
                "INPUT.INTERPOLATION must be one of Pillow's filters, such as bicubic."
            )
        sizes = cfg.INPUT.MIN_SIZE_TEST, cfg.INPUT.MAX_SIZE_TEST
        multiple = max(cfg.INPUT.SIZE_MULTIPLE, 1)
        return cls(*sizes, cfg.INPUT.FORMAT, authors, multiple, cfg.INPUT.INTERPOLATION)

    @property
    def use_exif(self) -> bool:
        return not self.like_authors

    def __call__(
        self, image: Image.Image, boxes: np.ndarray, frame: Size | None = None
    ) -> Prepared:
        """`boxes` are x1, y1, x2, y2 in an image of size `frame`, by default this one's."""
        size = self.resized(image.size)
        placed = self.placed(boxes, frame or image.size, size)
        image = image.resize(size, Image.Resampling[self.interpolation.upper()])
        if self.flip:
            image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        pixels = np.frombuffer(image.tobytes("raw", self.channel_order), np.uint8)
        return Prepared(pixels.reshape(size[1], size[0], 3), placed)

    def placed(self, boxes: np.ndarray, frame: Size, size: Size) -> np.ndarray:
        """The boxes of an image of size `frame`, once that is resized to `size`."""
        check_boxes(boxes, frame)
        last_pixel = int(self.like_authors)  # Their corners are inclusive.
        corners = boxes.reshape(-1, 2, 2).clip(0, np.subtract(frame, last_pixel))
        corners = corners * np.divide(size, frame)
        if self.flip:
            corners[:, :, 0] = (size[0] - last_pixel - corners[:, ::-1, 0]).clip(0)
        corners[:, 0] = np.minimum(corners[:, 0], np.subtract(size, _SMALLEST_EXTENT))
        corners[:, 1] = np.maximum(corners[:, 1], corners[:, 0] + _SMALLEST_EXTENT)
        return corners.reshape(-1, 4).astype(np.float32)

    def resized(self, size: Size) -> Size:
        width, height = (max(round(side / self.size_multiple), 1) for side in self._limited(size))
        return width * self.size_multiple, height * self.size_multiple

    def _limited(self, size: Size) -> Size:
        if self.short_side == 0:
            return size
        short, long = sorted(size)
        if self.like_authors:
            too_long = long / short * self.short_side > self.longest_side
            new_short = round(self.longest_side * short / long) if too_long else self.short_side
            new_long = int(new_short * long / short)
        else:
            limits = self.short_side, self.longest_side
            new_short, new_long = ResizeShortestEdge.get_output_shape(short, long, *limits)
        return (new_short, new_long) if size[0] < size[1] else (new_long, new_short)
