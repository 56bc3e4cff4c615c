"""The one error that is the user's to fix, and helpers to phrase it."""

import difflib
import errno
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from .imports import MissingPackage

T = TypeVar("T")

_LONGEST_CAUSE = 300
# What walking JSON or a pickle raises when its entries are of the wrong kind.
MISSHAPEN = (AttributeError, IndexError, TypeError)
_SIGNS_OF_A_BUG = (*MISSHAPEN, AssertionError, RuntimeError, ZeroDivisionError)
_NEVER_THE_INPUT = (ImportError, MemoryError, NameError)
_EXHAUSTED = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOSPC)


class InputError(ValueError):
    """Bad input. The message names the file, the record and the remedy; commands print it alone."""


def listing(lines: Sequence[str], limit: int = 10) -> str:
    """The first lines, indented to follow a heading, and a count of the rest."""
    rest = [f"... and {len(lines) - limit} more"] if len(lines) > limit else []
    return "".join(f"\n  {line}" for line in [*lines[:limit], *rest])


def nearest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the closest of `known`, or nothing if none is close."""
    spellings = {one.lower(): one for one in known}
    close = difflib.get_close_matches(word.lower(), spellings, 1)
    return f" Did you mean {spellings[close[0]]}?" if close else ""


@contextmanager
def reading(what: object, remedy: str, *also: type[Exception]) -> Iterator[None]:
    """Blame `what` for a failure to parse it, but not for a bug or an exhausted machine.

    A parser that reports damage as a `TypeError` or the like has those types named in `also`.
    """
    try:
        yield
    except Exception as error:
        if not _is_due_to_input(error, also):
            raise
        if isinstance(error, UnicodeDecodeError):
            raise InputError(f"{what} is not UTF-8 text. Save it as UTF-8.") from error
        cause = f"no {error}" if isinstance(error, KeyError) else str(error)
        cause = " ".join(cause.split())[:_LONGEST_CAUSE] or type(error).__name__
        raise InputError(f"{what} cannot be read ({cause}). {remedy}") from error


def _is_due_to_input(error: Exception, also: tuple[type[Exception], ...]) -> bool:
    if isinstance(error, (InputError, *_NEVER_THE_INPUT)):
        return False
    # torch reports a lack of memory as a RuntimeError.
    if getattr(error, "errno", None) in _EXHAUSTED or "allocate memory" in str(error):
        return False
    return isinstance(error, also) or not isinstance(error, _SIGNS_OF_A_BUG)


def parse_each(
    parse: Callable[[Any], T], entries: Iterable[Any], what: str, remedy: str
) -> list[T]:
    """`reading` for a file's entries, which names the one that fails."""
    parsed: list[T] = []
    try:
        for entry in entries:
            parsed.append(parse(entry))
    except Exception:
        with reading(f"{what} number {len(parsed) + 1},", remedy, *MISSHAPEN):
            raise
    return parsed


def plain_message(error: BaseException | None) -> str | None:
    """What to tell the user in place of a traceback. None for a bug."""
    if isinstance(error, InputError | MissingPackage):
        return str(error)
    again = "Finished work is kept; remove the cause and run again."
    if isinstance(error, MemoryError):
        return f"The machine ran out of memory. {again}"
    # torch raises this wherever the program happens to be when a worker is killed.
    is_lost_worker = isinstance(error, RuntimeError) and str(error).startswith("DataLoader worker")
    return (
        f"{str(error).strip('. ')}. {again}"
        if is_lost_worker or isinstance(error, OSError)
        else None
    )
