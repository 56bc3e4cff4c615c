"""An argument parser that drops nothing: a repeated flag adds to a list, or is refused."""

import argparse
from typing import Any

from ..common.errors import InputError


class _Keep(argparse.Action):
    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: Any,
        flag: str | None = None,
    ) -> None:
        given = vars(namespace).setdefault("given", {})
        if self.dest in given:
            earlier = getattr(namespace, self.dest)
            if self.nargs in ("+", "*") and earlier and values:
                values = [*earlier, *values]
            elif values != earlier:
                parser.error(f"{flag} is given twice, and takes one value. Leave one out.")
        if flag:
            given[self.dest] = flag
        setattr(namespace, self.dest, values)


class Parser(argparse.ArgumentParser):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.register("action", None, _Keep)


def refuse_idle(arguments: argparse.Namespace, *names: str, because: str) -> None:
    """Stop if one of these flags was given, since it would change nothing."""
    given = getattr(arguments, "given", {})
    if idle := [given[name] for name in names if name in given]:
        raise InputError(f"{idle[0]} would be ignored {because}. Leave it out.")
