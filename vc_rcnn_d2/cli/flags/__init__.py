"""Every command's flags, help and example. Nothing here imports torch, so --help is quick."""

# isort: off
from . import features, training, effects, stores, about  # noqa: F401 - In the order of --help
from .shared import COMMANDS

__all__ = ["COMMANDS"]
