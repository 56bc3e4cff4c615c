"""The format and the closing message of the commands that write a store."""

import argparse
import sys

from ..common.errors import InputError, listing
from ..stores import FORMATS
from ..stores.verification import about_empty
from ..stores.writing.job import Outcome
from ..stores.writing.output import state_folder
from ..stores.writing.state import FAILURES, find_state_folder, read_manifest
from .closing import suggest_reading

# Whoever writes one of these expects a file, and would not want a folder of that name.
_FILE_SUFFIXES = (
    ".npy",
    ".npz",
    ".csv",
    ".json",
    ".pkl",
    ".pt",
    ".pth",
    ".hdf",
)


def chosen_format(arguments: argparse.Namespace) -> str:
    """The one that was named, or that the store has, or that the output's suffix stands for."""
    output, suffix = arguments.output, arguments.output.suffix.lower()
    if arguments.format:
        return arguments.format
    if state := find_state_folder(output):
        return read_manifest(state)["format"]
    fitting = [name for name, one in FORMATS.items() if suffix in getattr(one, "suffixes", ())]
    if suffix[1:] in fitting:
        return suffix[1:]
    if fitting or suffix in _FILE_SUFFIXES:
        raise InputError(
            f"{output.name} does not tell the format. "
            f"Give --format {' or '.join(fitting or FORMATS)}."
        )
    return "npy"


def conclude(arguments: argparse.Namespace, outcome: Outcome, patient: bool = False) -> None:
    """`patient` leaves a non-zero exit status to the shard that finishes last."""
    waiting = f"; {outcome.remaining} are left to other shards" if outcome.remaining else ""
    print(f"Wrote {arguments.output}: {outcome.done} image(s) done{waiting}.")
    if outcome.empty:
        print(about_empty(outcome.empty))
    if outcome.done and not (outcome.remaining or outcome.failures):
        suggest_reading(arguments.output)
    if outcome.failures:
        causes = [f"image {key}: {cause}" for key, cause in outcome.failures.items()]
        listed = state_folder(arguments.output, FORMATS[arguments.format]) / FAILURES
        error = InputError(
            f"{len(causes)} image(s) failed and are not in the store. All are listed in {listed}; "
            f"run the same command again to retry them.{listing(causes)}"
        )
        if not (patient and outcome.remaining):
            raise error
        print(error, file=sys.stderr)
