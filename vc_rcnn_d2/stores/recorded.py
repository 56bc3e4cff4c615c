"""A store that one of our jobs wrote, read together with that job's account of it."""

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from .directory import DirectoryStore
from .layout import FileFormat, FolderFormat
from .provenance import Provenance, check_same
from .record import Record, as_boxes
from .store import Store
from .writing.journal import Entry, Journal, Place
from .writing.state import FAILURES, UNFINISHED_IMAGES, read_if_there, read_manifest


class Recorded(Store):
    """Its records have their boxes, size, file name and provenance, whatever the format holds."""

    def __init__(self, stored: Store, state: Path, layout: FileFormat | FolderFormat) -> None:
        super().__init__(stored.path)
        self._stored, self.state, self.damage = stored, state, stored.damage
        self.names, self.kind = dict(stored.names), f"our features, as {layout.name}"
        self.has_loose_files = isinstance(layout, FolderFormat)
        manifest = read_manifest(state)
        self.model = (
            "+".join(filter(None, map(manifest.get, ("base_model", "weights_sha256")))) or None
        )

        # Format version 1 listed the failures alone.
        listed = (read_if_there(state / name) or () for name in (UNFINISHED_IMAGES, FAILURES))
        lacking = {key: None for keys in listed for key in keys}
        stored_key = _key_rule(stored, layout)
        self._places: dict[str, Place] = {}
        for place, entry in Journal(state).with_places():
            if not entry.files:
                lacking.pop(entry.key, None)
            elif (key := stored_key(entry)) in stored.names:
                self._places[key] = place
                self.names[key] = entry.image_name or self.names[key]
                lacking.pop(entry.key, None)
            else:
                lacking[entry.key] = None
        self.lacking = list(lacking)

    def load(self, key: str, with_features: bool) -> Record:
        record = self._stored.load(key, with_features)
        if key in self._places:
            entry = Journal.entry_at(self._places[key])
            record.made_from, record.written_checksum = entry.provenance(self.model), entry.rows
            if record.boxes is None:
                record.boxes = record.made_from.boxes
            elif record.made_from.boxes is not None:
                accounts = {
                    str(self): Provenance(boxes=as_boxes(record.boxes)),
                    "its journal": record.made_from,
                }
                check_same(accounts, "The file was altered: remove it, and extract again.")
            record.size = record.size or record.made_from.frame
        return record

    def close(self) -> None:
        self._stored.close()

    def entries(self) -> Iterator[tuple[str, Entry]]:
        return ((key, Journal.entry_at(place)) for key, place in self._places.items())

    def files(self) -> Iterable[Path | str]:
        return self._stored.files()


def _key_rule(stored: Store, layout: FileFormat | FolderFormat) -> Callable[[Entry], str]:
    """Formats spell keys in their own ways: as a number, say, or as the picture's name."""
    if isinstance(layout, FileFormat):
        return lambda entry: layout.stored_key(entry.key)
    keys = stored.keys_by_file() if isinstance(stored, DirectoryStore) else {}
    return lambda entry: keys.get(next(iter(entry.files)).partition(os.sep)[2], "")
