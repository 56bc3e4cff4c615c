"""Decoding an image in the frame that its boxes were made for."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pi_heif
import pillow_avif  # noqa: F401 - Importing it teaches Pillow the format.
from PIL import ExifTags, Image, ImageFile

from ..common.errors import MISSHAPEN, InputError, reading
from ..common.files import StrPath
from .colours import as_rgb, eight_bits

pi_heif.register_heif_opener()

MAX_PIXELS = 150_000_000
Size = tuple[int, int]  # Width, height
ImageLike = StrPath | Image.Image | np.ndarray
_REMEDY = "Replace the file with a whole JPEG, PNG or similar image."
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_TURNS_BACK = _TURNS | {6: _TURNS[8], 8: _TURNS[6]}
# Pillow keeps only the upper byte of 16-bit colour. Told the other byte order, it keeps the lower.
_OTHER_ORDER = {
    ";16B": ";16L",
    ";16L": ";16B",
    ";16N": ";16B" if sys.byteorder == "little" else ";16L",
}


def load_image(image: ImageLike, stated: Size | None = None, use_exif: bool = True) -> Image.Image:
    """8-bit RGB pixels. Only files are turned by their EXIF orientation; see `_is_turned`."""
    if isinstance(image, str | os.PathLike):
        return _decode(image, stated, use_exif)
    if isinstance(image, Image.Image):
        return as_rgb(image)
    pixels = np.asarray(image)
    if pixels.dtype != np.uint8 or pixels.ndim < 2 or pixels.shape[2:] not in ((), (3,), (4,)):
        raise InputError(
            f"The image is {pixels.dtype} of shape {pixels.shape}. Give a path, a PIL image or "
            "RGB uint8 of shape (height, width, 3)."
        )
    return as_rgb(Image.fromarray(pixels))


def image_size(path: StrPath, stated: Size | None = None, use_exif: bool = True) -> Size:
    """The size that `load_image` will return, from the file's header."""
    with _opened(path) as opened:
        size = _stored_size(opened)
        swapped = _is_turned(path, opened, stated, use_exif) and _orientation(opened) > 4
        return (size[1], size[0]) if swapped else size


def check_decodes(path: StrPath) -> None:
    """Raise as `load_image` would. A JPEG is read through at an eighth of its size."""
    with _opened(path) as opened:
        opened.draft("RGB", (1, 1))
        as_rgb(opened).load()


@contextmanager
def _opened(path: StrPath) -> Iterator[ImageFile.ImageFile]:
    # Given a name, Pillow maps an uncompressed TIFF into memory by its turned size, and garbles it.
    with reading(path, _REMEDY, *MISSHAPEN, RuntimeError), open(path, "rb") as file:
        try:
            image = Image.open(file)
        except Image.UnidentifiedImageError:
            raise ValueError("it is in no known picture format") from None
        if image.format == "EPS":  # Pillow would run it, in Ghostscript.
            raise ValueError("it is a PostScript program")
        if image.width * image.height > MAX_PIXELS:
            raise ValueError(
                f"{image.width} x {image.height} is over the limit of {MAX_PIXELS} pixels"
            )
        yield image


def _decode(path: StrPath, stated: Size | None, use_exif: bool) -> Image.Image:
    with _opened(path) as opened:
        lower_byte_tiles = _lower_byte_tiles(opened)
        orientation, is_turned = _orientation(opened), _is_turned(path, opened, stated, use_exif)
        opened.load()
    image: Image.Image = opened
    if lower_byte_tiles:
        with _opened(path) as lower:
            lower.tile = lower_byte_tiles
            pixels = np.array(opened)
            colours = pixels[..., :3].astype(np.uint16) << 8 | np.asarray(lower)[..., :3]
        pixels[..., :3] = eight_bits(colours)
        image = Image.fromarray(pixels)
    came_turned = opened.format == "TIFF"  # Pillow turns these as it decodes, and no others.
    if orientation in _TURNS and is_turned != came_turned:
        image = image.transpose((_TURNS if is_turned else _TURNS_BACK)[orientation])
    return as_rgb(image)


def _lower_byte_tiles(image: ImageFile.ImageFile) -> list[ImageFile._Tile]:
    """Empty, unless the file has 16-bit colour."""
    tiles = []
    for tile in image.tile if image.format in ("PNG", "TIFF") else ():
        layout, *rest = tile.args if isinstance(tile.args, tuple) else (str(tile.args),)
        if layout[:-4] in ("RGB", "RGBA", "RGBX") and layout[-4:] in _OTHER_ORDER:
            tiles.append(tile._replace(args=(layout[:-4] + _OTHER_ORDER[layout[-4:]], *rest)))
    return tiles


def _orientation(image: Image.Image) -> int:
    orientation = image.getexif().get(ExifTags.Base.Orientation)
    return int(orientation) if orientation in _TURNS else 1


def _stored_size(image: Image.Image) -> Size:
    is_swapped = image.format == "TIFF" and _orientation(image) > 4
    return (image.height, image.width) if is_swapped else image.size


def _is_turned(path: StrPath, image: Image.Image, stated: Size | None, use_exif: bool) -> bool:
    """Whether to apply the EXIF orientation. A stated size that fits only one way decides it."""
    if stated is None:
        return use_exif
    size = _stored_size(image)
    as_stored = _same_shape(size, stated)
    as_turned = _same_shape(size[::-1] if _orientation(image) > 4 else size, stated)
    if not (as_stored or as_turned):
        raise InputError(
            f"{path} is {size[0]} x {size[1]}, and its boxes were made for {stated[0]} x "
            f"{stated[1]}, which is another shape. Use the image that they were made for, or "
            "correct the recorded size."
        )
    return use_exif if as_stored and as_turned else as_turned


def _same_shape(one: tuple[int, ...], other: tuple[int, ...]) -> bool:
    """Whether either could be a resized copy of the other, with its sides rounded."""
    return abs(one[0] * other[1] - one[1] * other[0]) <= max(sum(one), sum(other))
