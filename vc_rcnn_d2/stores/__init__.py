"""Boxes and features on disk: one module for each format, around one record type. No torch."""

from .combined import Joined
from .opening import open_store, open_stores
from .record import Failure, Record, Store
from .registry import FORMATS

__all__ = ["FORMATS", "Failure", "Joined", "Record", "Store", "open_store", "open_stores"]
