"""Sources for users who have pictures and no boxes."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from ..common.errors import InputError
from ..data.images import image_size
from ..data.matching import ImageFolders
from ..stores import Record, Store
from ..stores.keys import file_stem, keys_of_names


class ImageList(Store):
    """Every image in the folders, as a source with no boxes."""

    def __init__(self, folders: ImageFolders) -> None:
        super().__init__(Path(" + ".join(folders.folders)))
        found = sorted(folders)
        if not found:
            raise InputError(f"{self.path} holds no images. Give the folder of the images.")
        self.paths = {}
        keys = keys_of_names([name for _, name in found])
        uses = Counter(keys)
        for stem, (folder, name) in zip(keys, found, strict=True):
            key = (
                stem if uses[stem] == 1 else f"{stem}_{name.rpartition('.')[2]}"
            )  # As a.jpg and a.heic
            self._add(key, name)
            self.paths[key] = f"{folder}/{name}"

    def load(self, key: str, with_features: bool) -> Record:
        return Record(key)

    def files(self) -> Iterable[str]:
        return ()


class DetectedBoxes(Store):
    """The same images, with boxes from a folder that is filled as the job goes."""

    def __init__(self, images: ImageList, folder: Path) -> None:
        super().__init__(folder)
        self.names = images.names

    def load(self, key: str, with_features: bool) -> Record:
        return Record(key, np.load(self.path / f"{file_stem(key)}.npy"))

    def first(self, with_features: bool = True) -> Record:
        return Record(next(iter(self.names)), np.zeros((0, 4), np.float32))

    def files(self) -> Iterable[str]:
        return (f"{self.path}/{key}.npy" for key in self.names)


class GridBoxes(Store):
    """For each n, the n × n cells of the picture, row by row. 1 is the whole picture."""

    def __init__(self, images: ImageList, sides: Sequence[int], use_exif: bool) -> None:
        super().__init__(images.path)
        self.names, self._paths, self._use_exif = images.names, images.paths, use_exif
        cells = [np.array([x, y, x + 1, y + 1]) / n for n in sides for y, x in np.ndindex(n, n)]
        self._shares, self.settings = np.array(cells), tuple(sides)

    def load(self, key: str, with_features: bool) -> Record:
        size = image_size(self._paths[key], use_exif=self._use_exif)
        return Record(key, self._shares * (size * 2), size=size)

    def files(self) -> Iterable[str]:
        return ()
