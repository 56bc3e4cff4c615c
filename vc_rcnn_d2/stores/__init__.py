"""Boxes, labels and features on disk, around one record type. No torch."""

# isort: off
from . import formats, annotations  # noqa: F401 - The later is asked first.

# isort: on
from .combined import Joined
from .layout import FileFormat, FolderFormat
from .opening import open_labelled, open_store, open_stores
from .record import Failure, Record
from .registry import FORMATS, Location, register_format, register_source
from .store import Store

__all__ = [
    "FORMATS",
    "Failure",
    "FileFormat",
    "FolderFormat",
    "Joined",
    "Location",
    "Record",
    "Store",
    "open_labelled",
    "open_store",
    "open_stores",
    "register_format",
    "register_source",
]
