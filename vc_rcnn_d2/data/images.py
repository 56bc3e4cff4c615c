"""Decoding an image in the frame that its boxes were made for."""

import os

import numpy as np
from PIL import ExifTags, Image, ImageOps

from ..errors import InputError, reading
from ..files import StrPath

MAX_PIXELS = 150_000_000
Size = tuple[int, int]  # Width, height
ImageLike = StrPath | Image.Image | np.ndarray
_REMEDY = "Replace the file with a whole JPEG, PNG or similar image."


def load_image(image: ImageLike, stated: Size | None = None, use_exif: bool = True) -> Image.Image:
    """8-bit RGB pixels. Only files are turned by their EXIF orientation; see `_is_turned`."""
    if isinstance(image, str | os.PathLike):
        with reading(image, _REMEDY), Image.open(image) as opened:
            if _is_turned(opened, stated, use_exif):
                ImageOps.exif_transpose(opened, in_place=True)
            opened.load()
            return _as_rgb(opened)
    if isinstance(image, Image.Image):
        return _as_rgb(image)
    pixels = np.asarray(image)
    if pixels.dtype != np.uint8 or pixels.ndim < 2 or pixels.shape[2:] not in ((), (3,), (4,)):
        raise InputError(
            f"The image is {pixels.dtype} of shape {pixels.shape}. Give a path, a PIL image or "
            "RGB uint8 of shape (height, width, 3)."
        )
    return _as_rgb(Image.fromarray(pixels))


def image_size(path: StrPath, stated: Size | None = None, use_exif: bool = True) -> Size:
    """The size that `load_image` will return, from the file's header."""
    with reading(path, _REMEDY), Image.open(path) as opened:
        swapped = _is_turned(opened, stated, use_exif) and _orientation(opened) > 4
        return (opened.height, opened.width) if swapped else opened.size


def _orientation(image: Image.Image) -> int:
    return image.getexif().get(ExifTags.Base.Orientation, 1)


def _is_turned(image: Image.Image, stated: Size | None, use_exif: bool) -> bool:
    """Whether to apply the EXIF orientation. A stated size that fits only one way decides it."""
    if image.width * image.height > MAX_PIXELS:
        raise ValueError(f"{image.width} x {image.height} is over the limit of {MAX_PIXELS} pixels")
    if stated is None:
        return use_exif
    as_stored = _same_shape(image.size, stated)
    as_turned = _same_shape(image.size[::-1] if _orientation(image) > 4 else image.size, stated)
    if not (as_stored or as_turned):
        raise InputError(
            f"{getattr(image, 'filename', '')} is {image.width} x {image.height}, and its boxes "
            f"were made for {stated[0]} x {stated[1]}, which is another shape. Use the image that "
            "they were made for, or correct the recorded size."
        )
    return use_exif if as_stored and as_turned else as_turned


def _same_shape(one: tuple[int, ...], other: tuple[int, ...]) -> bool:
    """Whether either could be a resized copy of the other, with its sides rounded."""
    return abs(one[0] * other[1] - one[1] * other[0]) <= max(sum(one), sum(other))


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode == "F" or 0 in image.size:
        raise InputError("The image is empty or floating-point. Save it with 8 or 16 bits.")
    if image.mode.startswith("I"):  # Pillow would clip 16-bit grey at 255.
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    return image if image.mode == "RGB" else image.convert("RGB")
