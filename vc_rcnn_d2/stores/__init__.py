"""Boxes, labels and features on disk, around one record type. No torch."""

from . import annotations, formats  # noqa: F401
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
