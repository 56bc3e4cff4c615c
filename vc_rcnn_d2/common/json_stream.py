"""Reading a large JSON file one entry at a time.

The standard decoder does the parsing. Unlike ijson's, it takes the NaN that Python writes.
"""

import io
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from .errors import reading

_BLOCK, _SPACE = 1 << 22, re.compile(r"\s*")
_LONGEST_TOKEN = 64  # An error or a number this near the end of a block may be due to the cut.


def entries(path: Path) -> Iterator[tuple[str, Any]]:
    """A top-level list's entries, each after "". Of an object, each list's entries after its name.

    A member that is not a list counts as a list of itself, unless it is null.
    """
    remedy = "Give the path of a complete JSON file."
    with reading(path, remedy, RecursionError), open(path, "rb") as file:
        text = _Text(io.TextIOWrapper(file, json.detect_encoding(file.peek(4)[:4])))
        if text.peek() == "{":
            for _ in text.between("{", "}"):
                name = text.value()
                text.take(":")
                yield from ((name, entry) for entry in text.listed())
        else:
            yield from (("", entry) for entry in text.listed())
        if text.peek():
            raise text.fault("there is more after its end")


class _Text:
    def __init__(self, file: TextIO) -> None:
        self._file, self._decode = file, json.JSONDecoder().raw_decode
        self._block, self._place, self._passed = "", 0, 0

    def listed(self) -> Iterator[Any]:
        if self.peek() == "[":
            yield from (self.value() for _ in self.between("[", "]"))
        elif (value := self.value()) is not None:
            yield value

    def between(self, opening: str, closing: str) -> Iterator[None]:
        """Stops before each member."""
        self.take(opening)
        if self.peek() == closing:
            self.take(closing)
            return
        yield
        while self.take(f",{closing}") == ",":
            yield

    def peek(self) -> str:
        """The next character that is not a space, or "" at the end."""
        while True:
            self._place = _SPACE.match(self._block, self._place).end()  # type: ignore[union-attr]
            if self._place < len(self._block) or not self._read_more():
                return self._block[self._place : self._place + 1]

    def take(self, allowed: str) -> str:
        if not (found := self.peek()) or found not in allowed:
            raise self.fault(f"{' or '.join(allowed)} is missing")
        self._place += 1
        return found

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = self._decode(self._block, self._place)
                if end < len(self._block) - _LONGEST_TOKEN or not self._read_more():
                    self._place = end
                    return value
            except json.JSONDecodeError as error:
                is_cut = (
                    error.pos > len(self._block) - _LONGEST_TOKEN or "Unterminated" in error.msg
                )
                if not (is_cut and self._read_more()):
                    self._place = error.pos
                    raise self.fault(error.msg) from None

    def fault(self, cause: str) -> ValueError:
        return ValueError(f"{cause}, at character {self._passed + self._place + 1}")

    def _read_more(self) -> bool:
        if more := self._file.read(max(_BLOCK, len(self._block) - self._place)):
            self._passed += self._place
            self._block, self._place = self._block[self._place :] + more, 0
        return bool(more)
