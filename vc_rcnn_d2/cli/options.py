"""Checks of arguments that several commands share."""

import argparse

from ..common.errors import InputError


def refuse_config_keys(arguments: argparse.Namespace, *keys: str) -> None:
    """For keys that the command sets itself."""
    if own := [key for key in arguments.opts[::2] if key in keys]:
        raise InputError(f"{own[0]} would be ignored, since this command sets it. Leave it out.")


def seeds(arguments: argparse.Namespace) -> list[int]:
    """A repeated seed would narrow the intervals."""
    if min(arguments.seeds) < 0 or len(set(arguments.seeds)) < len(arguments.seeds):
        raise InputError("--seeds must be distinct, and not negative.")
    return arguments.seeds
