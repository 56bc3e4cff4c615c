"""Telling a source's format from its names and contents."""

import glob
import re
import zipfile
from collections.abc import Sequence
from pathlib import Path

from ..errors import InputError, listing
from ..files import StrPath
from . import captioning, hdf5, mmf, npy, npz, tsv
from .coco import CocoStore
from .combined import Concatenated
from .directory import walk
from .format import FileFormat
from .proposals import ProposalStore
from .record import Store
from .recorded import Recorded
from .registry import FORMATS
from .state import find_state_folder, read_manifest

_TSV = re.compile(r"\.tsv(\.\d+)?$", re.IGNORECASE)


def open_store(location: StrPath) -> Store:
    """Open boxes or features in any known format, finished or not."""
    path = Path(location)
    if state := find_state_folder(path):
        layout = FORMATS[read_manifest(state)["format"]]
        if isinstance(layout, FileFormat) and not path.exists():
            raise InputError(f"{path} is not assembled yet. Run the command that began it again.")
        stored = layout.open(path) if isinstance(layout, FileFormat) else _recognise(path)
        store: Store = Recorded(stored, state, layout)
    else:
        store = _recognise(path)
    if not store.names:
        raise InputError(f"{location} holds no images. Give another source.")
    return store


def open_stores(
    locations: Sequence[StrPath], box_format: str | None = None, keyed_by: str | None = None
) -> Store:
    """Finished sources as one. TSV shards may repeat a row; others may not share an image."""
    paths = list(map(Path, locations))
    if paths[1:] and all(map(_is_foreign_tsv, paths)):
        stores: list[Store] = [tsv.TsvStore(paths[0], paths)]
    else:
        stores = [_finished(open_store(path)) for path in paths]
    for store in stores:
        # Our own stores hold corners, whatever their sources held.
        store.box_format = None if isinstance(store, Recorded) else box_format
    whole = Concatenated(stores) if stores[1:] else stores[0]
    whole.keyed_by = keyed_by
    return whole


def _is_foreign_tsv(path: Path) -> bool:
    return bool(_TSV.search(path.name)) and path.is_file() and not find_state_folder(path)


def _finished(store: Store) -> Store:
    if store.lacking:
        raise InputError(
            f"{store} is unfinished. Run the command that began it again, for every shard; take "
            f"images that keep failing out of its source first. It lacks {len(store.lacking)} "
            f"image(s):{listing(store.lacking, 5)}"
        )
    return store


def _recognise(path: Path) -> Store:
    suffix = path.suffix.lower()
    if path.is_file():
        if _TSV.search(path.name):
            return tsv.TsvStore(path, [path])
        if suffix == ".json":
            return CocoStore(path)
        if suffix in (".pkl", ".pickle"):
            return ProposalStore(path)
        if suffix in (".h5", ".hdf5"):
            return hdf5.open_hdf5(path)
    elif suffix == ".tsv" and (shards := _shards(path.parent, f"{glob.escape(path.name)}.*")):
        return tsv.TsvStore(path, shards)
    elif Path(f"{path}_att").is_dir() and not path.exists():
        return _recognise(Path(f"{path}_att"))  # The prefix of the captioning format
    elif not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    elif store := _recognise_folder(path):
        return store
    raise InputError(
        f"{path} is in no known format. Give COCO .json, .tsv, a proposal .pkl, .h5 or .hdf5, or a "
        "folder of .npy or .npz files."
    )


def _recognise_folder(path: Path) -> Store | None:
    names = list(walk(path, {".npy", ".npz"}))
    archives = [name for name in names if name.lower().endswith(".npz")]
    if 0 < len(archives) < len(names):
        raise InputError(f"{path} holds both .npy and .npz files. Give the folder of one store.")
    for name in archives:
        if zipfile.is_zipfile(path / name):  # A damaged one is reported when it is read.
            with zipfile.ZipFile(path / name) as archive:
                is_captioning = {"feat.npy", "z.npy"} & set(archive.namelist())
            return (captioning.CaptioningStore if is_captioning else npz.NpzStore)(path, names)
    if any(name.endswith(mmf.INFO) for name in names):
        return mmf.MmfStore(path, names)
    if names:
        return npy.NpyStore(path, names)
    shards = _shards(path, "*")
    return tsv.TsvStore(path, shards) if shards else None


def _shards(folder: Path, pattern: str) -> list[Path]:
    return sorted(one for one in folder.glob(pattern) if _TSV.search(one.name))
