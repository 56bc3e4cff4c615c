"""GQA's object features: padded HDF5 shards, with their index in a JSON file. Read only."""

import re
from collections.abc import Iterable
from pathlib import Path

from ...common.errors import reading
from ...common.files import read_json
from ..record import Record
from ..registry import Location, register_source
from ..store import Store
from .hdf5_files import DAMAGE, SUFFIXES, Hdf5Store


class GqaStore(Hdf5Store):
    kind = "GQA's HDF5"

    def __init__(self, path: Path, index: Path, shard: int | None = None) -> None:
        super().__init__(path)
        self._index, self._images = index, {}
        stem = index.stem.removesuffix("_info").removesuffix("_merged")
        with reading(index, "Give GQA's gqa_objects_info.json.", *DAMAGE):
            for key, image in read_json(index).items():
                if shard in (None, image.get("file")):
                    # MAC merges the shards into one file.
                    name = f"{stem}.h5" if "index" in image else f"{stem}_{image['file']}.h5"
                    row, size = (
                        image.get("index", image.get("idx")),
                        (image["width"], image["height"]),
                    )
                    self._images[key] = name, int(row), int(image["objectsNum"]), size
        self.names = dict.fromkeys(self._images)

    def load(self, key: str, with_features: bool) -> Record:
        name, row, count, size = self._images[key]
        file = self.file(self._index.with_name(name))
        features = file["features"][row, :count] if with_features else None
        return Record(key, file["bboxes"][row, :count], features, size)

    def files(self) -> Iterable[Path]:
        names = sorted({name for name, *_ in self._images.values()})
        return self._index, *map(self._index.with_name, names)


@register_source("GQA's folder or one of its shards")
def _recognise(location: Location) -> Store | None:
    path = location.path
    if location.is_file(*SUFFIXES):
        if merged := [
            one for one in [path.with_name(f"{path.stem}_merged_info.json")] if one.exists()
        ]:
            return GqaStore(path, merged[0])
        shard = re.fullmatch(r"(.*)_(\d+)", path.stem)
        index = path.with_name(f"{shard[1]}_info.json") if shard else path
        return GqaStore(path, index, int(shard[2])) if shard and index.exists() else None
    index = path / "gqa_objects_info.json" if path.is_dir() else path
    is_ours = index.name.endswith("objects_info.json") and index.exists()
    return GqaStore(path, index) if is_ours else None
