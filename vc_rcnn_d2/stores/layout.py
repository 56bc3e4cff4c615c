"""What a writer declares: how it lays records out, and which records it cannot hold."""

import io
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..common.errors import InputError, listing
from .keys import integer_id, key_of_name, trailing_number
from .record import Record
from .store import Store


@dataclass(frozen=True, kw_only=True)
class Format:
    """What a layout needs and cannot hold. `name` is its choice of --format."""

    name: str
    needs: tuple[str, ...] = ()  # "boxes", "size", or keys of `extras`
    integer_ids: bool = False
    max_rows: int | None = None
    equal_rows: bool = False
    zero_rows_are_padding: bool = False
    dtype: type = np.float32

    def check_record(self, record: Record, supplied: Sequence[str] = ()) -> None:
        """Refuse a record that lacks one of `needs`, unless the job has it `supplied` later."""
        lacking = [
            field
            for field in self.needs
            if field not in supplied and getattr(record, field, record.extras.get(field)) is None
        ]
        if lacking:
            raise InputError(
                f"The format {self.name} needs each image's {' and '.join(lacking)}, which image "
                f"{record.key} lacks. Give --boxes that have them, or use --format npy."
            )

    def rounded(self, features: np.ndarray) -> np.ndarray:
        """The float32 rows that will be read back."""
        if self.dtype is np.float32:
            return features
        if np.abs(features).max(initial=0) > np.finfo(self.dtype).max:
            raise InputError(f"Its features are too large for {self.name}. Use float32.")
        return features.astype(self.dtype).astype(np.float32)

    def check_rows(self, features: np.ndarray) -> None:
        """Refuse features (N, D) that would not be read back as they are."""
        if self.zero_rows_are_padding and (empty := features.sum(1) <= 0).any():
            raise InputError(
                f"Row {empty.argmax()} sums to zero or less, so {self.name} would lose it as "
                "padding. Use another format."
            )

    def check_source(self, source: Store, supplied: Sequence[str] = ()) -> None:
        """Refuse, before any work, a source that this format would mangle."""
        if first := source.first():
            self.check_record(first, supplied)
        if self.integer_ids:
            _check_integer_ids(source)
        if self.max_rows is None and not self.equal_rows:
            return
        counts = {
            record.key: len(record.boxes)
            for record in source.readable(source.names, with_features=False)
            if record.boxes is not None
        }
        usual = next(iter(counts.values()), 0)
        misfits = [
            f"image {key} has {count}"
            for key, count in counts.items()
            if (count != usual if self.max_rows is None else count > self.max_rows)
        ]
        if misfits:
            rule = f"at most {self.max_rows}" if self.max_rows else f"the same number ({usual}) of"
            raise InputError(
                f"The format {self.name} holds {rule} boxes for each image, so it would lose or "
                f"invent rows of {source.path}. Use another format.{listing(misfits, 5)}"
            )


def _check_integer_ids(source: Store) -> None:
    seen: dict[int, str] = {}
    for key in source.names:
        if trailing_number(key) is None and not any(source.readable([key])):
            continue  # A damaged row, which the job will list.
        number = integer_id(key)
        if seen.setdefault(number, key) != key:
            raise InputError(f"Images {seen[number]} and {key} share one number. Use --format npy.")


@dataclass(frozen=True, kw_only=True)
class FolderFormat(Format):
    """Files for each image. `encode` names each by what follows the output's path."""

    encode: Callable[[Record], dict[str, bytes]]
    folders: tuple[str, ...] = ("",)


@dataclass(frozen=True, kw_only=True)
class FileFormat(Format):
    """One file for all images, perhaps with companions. `write` also gets the record count."""

    write: Callable[[Sequence[Path], Iterable[Record], int], None]
    open: Callable[[Path], Store]
    suffixes: tuple[str, ...]
    paths: Callable[[Path], list[Path]] = lambda output: [output]
    is_folder: bool = False  # Then `write` fills a folder with files of the first suffix.
    keeps_keys: bool = False  # Its reader takes a key as it is, and not as a picture's name.

    def files(self, output: Path) -> list[Path]:
        """Those that are this format's at `output`. A folder's are listed only if they exist."""
        is_listed = self.is_folder and not output.is_file()
        return sorted(output.glob(f"*{self.suffixes[0]}")) if is_listed else self.paths(output)

    def stored_key(self, key: str) -> str:
        """The key under which a record is found again, once it is written."""
        if self.keeps_keys:
            return key
        return str(trailing_number(key)) if self.integer_ids else key_of_name(key)


def npy_bytes(array: np.ndarray | None) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, np.asarray(array), allow_pickle=False)
    return buffer.getvalue()


def npz_bytes(**arrays: object) -> bytes:
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)  # type: ignore[arg-type]
    return buffer.getvalue()
