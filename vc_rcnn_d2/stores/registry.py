"""The sources that can be recognised, and the formats that can be written."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from .directory import walk
from .layout import FileFormat, FolderFormat
from .store import Store


@dataclass
class Location:
    """The user's path, which may not exist, with what several recognisers ask of it."""

    path: Path

    def is_file(self, *suffixes: str) -> bool:
        return self.path.suffix.lower() in suffixes and self.path.is_file()

    def below(self, *suffixes: str) -> list[str]:
        """The names of the files below it that have one of these suffixes."""
        return [name for name in self._files if name.lower().endswith(suffixes)]

    @cached_property
    def _files(self) -> list[str]:
        return list(walk(self.path))

    @cached_property
    def arrays(self) -> list[str]:
        """The names of the .npy and .npz files below it."""
        return self.below(".npy", ".npz")


Recogniser = Callable[[Location], Store | None]
SOURCES: dict[Recogniser, str] = {}
FORMATS: dict[str, FileFormat | FolderFormat] = {}


def register_source(looks: str) -> Callable[[Recogniser], Recogniser]:
    """Decorates a function that opens a location, or gives None if it is of another kind.

    `looks` tells users what such a source looks like. Later registrations are asked first.
    """

    def register(recognise: Recogniser) -> Recogniser:
        SOURCES[recognise] = looks
        return recognise

    return register


def register_format(layout: FileFormat | FolderFormat) -> None:
    """Makes `layout` a choice of --format."""
    FORMATS[layout.name] = layout
