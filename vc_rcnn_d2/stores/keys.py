"""An image's key: its id as text, however a source spells it."""

import re
import zlib
from collections.abc import Collection, Iterable

from ..common.errors import InputError

IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".pgm", ".gif"}
IMAGE_SUFFIXES |= {".heic", ".heif", ".avif", ".jfif", ".jpe", ".mpo", ".jp2"}
# The rest of what Pillow decodes. They stay part of an id, as frame.rgb.png has the id frame.rgb.
_RARE = """apng avifs blp bw cur dcx dds dib fit fits flc fli ftc ftu gbr heics heifs hif icb icns
ico iim im j2c j2k jpc jpf jpx msp pbm pcd pcx pfm pnm psd pxr qoi ras rgb rgba sgi tga vda vst xbm
xpm"""
RARE_SUFFIXES = {f".{suffix}" for suffix in _RARE.split()}
PICTURE_SUFFIXES = IMAGE_SUFFIXES | RARE_SUFFIXES


def key_of_id(image_id: object) -> str:
    """9, 9.0 and "9" are one id."""
    if hasattr(image_id, "item"):  # From NumPy or torch
        image_id = image_id.item()
    if isinstance(image_id, float) and image_id.is_integer():
        image_id = int(image_id)
    return str(image_id)


def id_of_key(key: str) -> int | str:
    """As JSON files have it: a number where that loses nothing."""
    return int(key) if key.isdecimal() and str(int(key)) == key else key


def key_of_name(name: str) -> str:
    """The id in a file name: COCO's names stand for their number, and others for themselves."""
    stem = without_image_suffix(name)
    coco = re.fullmatch(r"(?:.*/)?(?:COCO_\w+?\d{4}_)?(\d{12})", stem, re.IGNORECASE | re.ASCII)
    return str(int(coco[1])) if coco else stem


def keys_of_names(names: Collection[str]) -> list[str]:
    """Ids from file names alone, or with their subfolders if two would otherwise be equal."""
    keys = [key_of_name(name.rpartition("/")[2]) for name in names]
    return keys if len(set(keys)) == len(keys) else [key_of_name(name) for name in names]


def without_image_suffix(name: str) -> str:
    stem, dot, suffix = name.rpartition(".")
    return stem if dot and f".{suffix.lower()}" in IMAGE_SUFFIXES else name


def bare_stem(name: str) -> str:
    """A file name without its folders or any suffix, as MMF names its files."""
    return name.replace("\\", "/").rpartition("/")[2].partition(".")[0]


def trailing_number(name: str) -> int | None:
    """The id as VQA and captioning loaders parse it: the number after the last underscore."""
    digits = name.rpartition("/")[2].rpartition("_")[2]
    return int(digits) if digits.isascii() and digits.isdigit() else None


def integer_id(key: str) -> int:
    if (number := trailing_number(key)) is None:
        raise InputError(f"This format needs integer image ids, not {key!r}. Use --format npy.")
    return number


def file_stem(key: str) -> str:
    """An id as a file name. It may have subfolders, but never leads out of the store."""
    parts = key.split("/")
    if any(
        not part or part[0] == "." or "\0" in part or len(part.encode()) > 230 for part in parts
    ):
        raise InputError(f"The id {key!r} cannot be a file name. Rename it, or use --format tsv.")
    return key


def scattered(keys: Iterable[str], salt: str = "") -> list[str]:
    """An order that is as good as random, and depends on the keys alone."""
    return sorted(keys, key=lambda key: zlib.crc32(ascii(key + salt).encode()))
