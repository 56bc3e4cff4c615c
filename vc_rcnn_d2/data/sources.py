"""Joining a source of boxes to its pictures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..common.errors import InputError
from ..stores import Store
from ..stores.conventions import check_box_format
from .images import Size, image_size
from .matching import ImageFolders


@dataclass
class Pictures:
    """Where each key's picture is."""

    paths: Mapping[str, str]
    folders: ImageFolders | None = None

    @classmethod
    def of(cls, source: Store, folders: Sequence[Path], use_exif: bool = True) -> "Pictures":
        return cls.find(source, folders).attach(source, use_exif)

    @classmethod
    def find(cls, source: Store, folders: Sequence[Path]) -> "Pictures":
        """In `folders`, or with none where the format keeps them."""
        own = list(folders) or [part.pictures for part in source.parts() if part.pictures]
        if not own:
            raise InputError(f"{source} does not say where its images are. Add --images.")
        searched = ImageFolders(own)
        return cls(searched.match(source.names, source.path), searched)

    def attach(self, source: Store, use_exif: bool = True) -> "Pictures":
        """Gives normalised boxes their pixels, and refuses boxes that fit another convention."""
        for part in source.parts():
            part.measure = _Measure(self, part.names, part.is_upright)
        check_box_format(source, _Measure(self, source.names, use_exif))
        return self

    def path(self, key: str, name: str | None) -> str:
        if key not in self.paths:
            hint = self.folders.hint(name) if self.folders else ""
            raise InputError(f"{name or 'Its image'} is not in the image folders{hint}.")
        return self.paths[key]


@dataclass
class _Measure:
    pictures: Pictures
    names: Mapping[str, str | None]
    use_exif: bool

    def __call__(self, key: str) -> Size:
        return image_size(self.pictures.path(key, self.names[key]), use_exif=self.use_exif)
