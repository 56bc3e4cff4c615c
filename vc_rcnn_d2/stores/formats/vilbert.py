"""ViLBERT's <stem>.npy, each a pickled dictionary of features, boxes and size. Read only."""

from pathlib import Path

from ...common.errors import MISSHAPEN
from ..directory import DirectoryStore
from ..record import Record
from ..registry import Location, register_source
from ..store import Store
from . import dictionaries
from .mmf import INFO


class VilbertStore(DirectoryStore):
    kind, damage = "ViLBERT's .npy dictionaries", MISSHAPEN

    def load(self, key: str, with_features: bool) -> Record:
        return dictionaries.record_of(key, dictionaries.load_npy(self.file_of(key)))


def _holds_a_pickle(path: Path) -> bool:
    with open(path, "rb") as file:
        return b"'|O'" in file.read(64)


@register_source("a folder of ViLBERT's .npy files")
def _recognise(location: Location) -> Store | None:
    names = location.arrays
    if not names or any(name.lower().endswith((".npz", INFO)) for name in names):
        return None
    return VilbertStore(location.path, names) if _holds_a_pickle(location.path / names[0]) else None
