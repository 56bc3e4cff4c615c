"""The one opener of boxes, labels and features, in whichever registered format they are."""

import logging
from collections.abc import Sequence
from pathlib import Path

from ..common.errors import InputError, listing
from ..common.files import StrPath
from .combined import Concatenated
from .formats import tsv
from .layout import FileFormat
from .recorded import Recorded
from .registry import FORMATS, SOURCES, Location
from .store import Store
from .writing.state import find_state_folder, read_manifest

logger = logging.getLogger(__name__)


def open_store(location: StrPath) -> Store:
    """Open boxes or features in any known format, without torch or Detectron2.

    >>> with open_store("features") as store:
    ...     record = store[84002]
    >>> record.features.shape, record.boxes.shape  # Row i is box i: x1, y1, x2, y2 in pixels.
    ((36, 1024), (36, 4))

    `store.lacking` lists the images that an unfinished job has yet to write.
    """
    path = Path(location).expanduser()
    if state := find_state_folder(path):
        if (layout := FORMATS.get(name := read_manifest(state)["format"])) is None:
            raise InputError(f"{path} is in the format {name}. Import the project that has it.")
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


def open_labelled(
    location: StrPath, box_format: str | None = None, split: str | None = None
) -> Store:
    """A source whose records have `labels`. Of one that has several splits, just `split`."""
    store = open_stores([location], box_format)
    if not store.class_names:
        raise InputError(f"{store} names no classes. Give labelled boxes, such as COCO instances.")
    if split is None or (split not in store.splits and len(store.splits) < 2):
        return store
    if split not in store.splits:
        raise InputError(
            f"{store} has the splits {' and '.join(store.splits)}, and none for {split}. Give the "
            "folder or the list of the split that you mean."
        )
    logger.info(f"{store}: taking its {split} split, {len(store.splits[split]):,} images.")
    return store.only(store.splits[split])


def _is_foreign_tsv(path: Path) -> bool:
    return tsv.is_bottom_up(path) and not find_state_folder(path)


def _finished(store: Store) -> Store:
    if store.lacking:
        raise InputError(
            f"{store} is unfinished. Run the command that began it again, for every shard; take "
            f"images that keep failing out of its source first. It lacks {len(store.lacking)} "
            f"image(s):{listing(store.lacking, 5)}"
        )
    return store


def _recognise(path: Path) -> Store:
    location = Location(path)
    for recognise in reversed(SOURCES):
        if (store := recognise(location)) is not None:
            return store
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    raise InputError(f"{path} is in no known format. Give {'; '.join(SOURCES.values())}.")
