"""An argument parser that drops nothing, takes first guesses, and corrects slips."""

import argparse
import os
import re
from collections.abc import Sequence
from typing import Any, NoReturn

from ..common.errors import InputError, nearest

_CONFIG_KEY = re.compile(
    r"([A-Z][A-Z0-9_]*(?:\.[A-Z0-9_]+)+|SEED|OUTPUT_DIR|CUDNN_BENCHMARK|VIS_PERIOD)(?:=(.*))?"
)


class _Keep(argparse.Action):
    """A repeated flag adds to a list, or is refused."""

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


class _Help(argparse.HelpFormatter):
    def _get_help_string(self, action: argparse.Action) -> str:
        default = action.default
        if default in (None, [], argparse.SUPPRESS) or default is False:
            return action.help or ""
        shown = " ".join(map(str, default)) if isinstance(default, list) else default
        return f"{action.help} (default: {shown})"


class Parser(argparse.ArgumentParser):
    def __init__(self, name: str, description: str, example: str) -> None:
        super().__init__(name, description=description, formatter_class=_Help)
        self.register("action", None, _Keep)
        self._example = example

    def format_help(self) -> str:
        return f"{super().format_help()}\nexample:\n  {self._example}\n"

    def error(self, message: str) -> NoReturn:
        self.exit(
            2, f"error: {message}\nSee `{self.prog} --help`. For example:\n  {self._example}\n"
        )

    def understand(self, words: Sequence[str]) -> argparse.Namespace:
        """`parse_args`, with config values anywhere, and positional values after a list."""
        flags = self._option_string_actions
        for word in words[: words.index("--") if "--" in words else None]:
            name = word.partition("=")[0]
            if name.startswith("--") and not any(flag.startswith(name) for flag in flags):
                self.error(f"{name} is not a flag of this command.{nearest(name, flags)}")
        if not any(action.dest == "opts" for action in self._actions):
            return self.parse_args(self._positional_first(list(words)))
        rest, values = self._config_values_apart(words)
        arguments = self.parse_args(rest)
        arguments.opts = [*values, *_split_at_equals(arguments.opts)]
        return arguments

    def _config_values_apart(self, words: Sequence[str]) -> tuple[list[str], list[str]]:
        rest: list[str] = []
        values: list[str] = []
        remaining = iter(words)
        for word in remaining:
            flag = self._option_string_actions.get(rest[-1]) if rest else None
            key = _CONFIG_KEY.fullmatch(word)
            if key is None or (flag and flag.nargs != 0) or os.path.exists(word):
                rest.append(word)
            elif (value := next(remaining, None) if key[2] is None else key[2]) is None:
                self.error(f"{word} needs a value.")
            else:
                values += key[1], value
        return rest[:-1] if rest[-1:] == ["--"] else rest, values

    def _positional_first(self, words: list[str]) -> list[str]:
        """In `verify --boxes a.json features`, the list of --boxes would take the store too."""
        room, taken, last = 0.0, 0, None
        for place, word in enumerate(words):
            if word.startswith("--"):
                if (flag := self._option_string_actions.get(word.partition("=")[0])) is None:
                    return words
                count = 0 if "=" in word else 1 if flag.nargs is None else flag.nargs
                room, taken = count if isinstance(count, int) else float("inf"), 0
            elif (taken := taken + 1) > room:
                return words
            elif room == float("inf") and taken > 1:
                last = place
        if last is None or all(action.option_strings for action in self._actions):
            return words
        return [words[last], *words[:last], *words[last + 1 :]]

    def _check_value(self, action: argparse.Action, value: Any) -> None:
        if action.choices is not None and value not in action.choices:
            guess = nearest(value, action.choices) or f" Use {', '.join(action.choices)}."
            subject = (action.option_strings or [str(action.metavar or action.dest).lower()])[0]
            self.error(f"There is no {subject} {value}.{guess}")


def _split_at_equals(words: Sequence[str]) -> list[str]:
    """Where a key is due, KEY=VALUE is two words."""
    split: list[str] = []
    for word in words:
        split += [word] if len(split) % 2 else word.split("=", 1)
    return split


def refuse_idle(arguments: argparse.Namespace, *names: str, because: str) -> None:
    """Stop if one of these flags was given, since it would change nothing."""
    given = getattr(arguments, "given", {})
    if idle := [given[name] for name in names if name in given]:
        raise InputError(f"{idle[0]} would be ignored {because}. Leave it out.")
