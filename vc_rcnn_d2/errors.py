"""The one error that is the user's to fix, and helpers to phrase it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager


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
        cause = cause.strip().partition("\n")[0] or type(error).__name__
        raise InputError(f"{what} cannot be read ({cause}). {remedy}") from error
