"""--import, which brings in the backbones, objectives and formats of the user's own project."""

import argparse
import importlib
import sys
from collections.abc import Sequence
from pathlib import Path

from ..common.errors import InputError
from ..common.imports import USERS_MODULES


def add_argument(parser: argparse.ArgumentParser) -> None:
    about = "import this module or .py file first, for the parts that it registers; may be repeated"
    parser.add_argument("--import", dest="imports", action="append", metavar="MODULE", help=about)


def import_named(argv: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    add_argument(parser)
    for name in parser.parse_known_args(argv)[0].imports or ():
        is_file = name.endswith(".py")
        folder, module = (
            (Path(name).absolute().parent, Path(name).stem) if is_file else (Path.cwd(), name)
        )
        sys.path.append(str(folder))
        try:
            importlib.import_module(module)
        except ModuleNotFoundError as error:
            if not f"{module}.".startswith(f"{error.name}."):
                raise  # The module is there, and it lacks something.
            raise InputError(
                f"--import {name} is neither installed nor in {folder}. Check the name."
            ) from error
        USERS_MODULES.append(module)
