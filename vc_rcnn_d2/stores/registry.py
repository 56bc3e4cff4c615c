"""The formats that can be written, by name."""

from . import captioning, hdf5, mmf, npy, npz, tsv
from .format import FileFormat, FolderFormat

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
