"""Boxes and features on disk: one module for each format, around one record type. No torch."""

from . import captioning, hdf5, mmf, npy, npz, tsv
from .combined import Joined
from .format import FileFormat, FolderFormat
from .opening import open_store, open_stores
from .record import Failure, Record, Store

__all__ = ["FORMATS", "Failure", "Joined", "Record", "Store", "open_store", "open_stores"]

_WRITERS: list[FileFormat | FolderFormat] = [
    npy.NPY,
    captioning.CAPTIONING,
    npz.NPZ,
    mmf.MMF,
    hdf5.HENGYUAN,
    hdf5.KAIHUA,
    hdf5.MESHED,
    tsv.TSV,
    tsv.TSV10,
]
FORMATS = {writer.name: writer for writer in _WRITERS}
