"""The one error that is the user's to fix, and helpers to phrase it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

_LONGEST_CAUSE = 300


class InputError(ValueError):
    """Bad input. The message names the file, the record and the remedy; commands print it alone."""


def listing(lines: Sequence[str], limit: int = 10) -> str:
    """The first lines, indented to follow a heading, and a count of the rest."""
    rest = [f"... and {len(lines) - limit} more"] if len(lines) > limit else []
    return "".join(f"\n  {line}" for line in [*lines[:limit], *rest])


@contextmanager
def reading(what: object, remedy: str) -> Iterator[None]:
    """Blame `what` for any failure to parse it.

    Parsers raise almost any exception on a damaged file, so none is singled out.
    """
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause = f"no {error}" if isinstance(error, KeyError) else str(error)
        cause = " ".join(cause.split())[:_LONGEST_CAUSE] or type(error).__name__
        raise InputError(f"{what} cannot be read ({cause}). {remedy}") from error


def parse_each[T](
    parse: Callable[[Any], T], entries: Iterable[Any], what: str, remedy: str
) -> list[T]:
    """`reading` for a file's entries, which names the one that fails."""
    parsed: list[T] = []
    try:
        for entry in entries:
            parsed.append(parse(entry))
    except Exception:
        with reading(f"{what} number {len(parsed) + 1},", remedy):
            raise
    return parsed
