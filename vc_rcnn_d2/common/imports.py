"""Importing heavy packages only for those who use them."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

_DETECTRON2 = (
    "Detectron2, which has no official pip package. Use ./run from the checkout, or `conda install "
    "-c conda-forge detectron2`, or build it from https://github.com/facebookresearch/detectron2"
)
_HOW_TO_GET = {"detectron2": _DETECTRON2, "torch": _DETECTRON2}
_HOW_TO_GET |= {name: f"`pip install {name}`" for name in ("onnxscript", "timm", "transformers")}
USERS_MODULES: list[str] = []  # What --import named, for spawned processes to import too


class MissingPackage(ImportError):
    pass


@contextmanager
def explaining_missing_packages() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        if (package := (error.name or "").partition(".")[0]) not in _HOW_TO_GET:
            raise
        raise MissingPackage(f"This part of vc_rcnn_d2 needs {_HOW_TO_GET[package]}.") from error


def after_import(theirs: str, ours: str) -> None:
    """Import the module `ours` as soon as anyone has imported the submodule `theirs`."""
    if theirs in sys.modules:
        import_module(ours)
    else:
        sys.meta_path.insert(0, _Follower(theirs, ours))


class _Follower:
    def __init__(self, theirs: str, ours: str) -> None:
        self._theirs, self._ours = theirs, ours

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != self._theirs or (spec := PathFinder.find_spec(name, path, target)) is None:
            return None
        loader: Any = spec.loader  # Made for this one module
        execute = loader.exec_module

        def execute_both(module: ModuleType) -> None:
            execute(module)
            import_module(self._ours)

        loader.exec_module = execute_both
        return spec
