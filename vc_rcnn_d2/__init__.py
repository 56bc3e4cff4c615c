"""VC R-CNN for Detectron2.

Importing the package registers its parts with Detectron2, at once or whenever that is imported. It
loads neither Detectron2 nor torch itself, so `open_store` works without them.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .common.errors import InputError
from .common.imports import after_import, explaining_missing_packages

if TYPE_CHECKING:
    from .config import add_vc_rcnn_config
    from .extraction import FeatureExtractor
    from .modeling import VCROIHeads
    from .stores import open_store

__version__ = "0.2.0"
__all__ = ["FeatureExtractor", "InputError", "VCROIHeads", "add_vc_rcnn_config", "open_store"]

_HOMES = {
    "FeatureExtractor": "extraction",
    "VCROIHeads": "modeling",
    "add_vc_rcnn_config": "config",
    "open_store": "stores",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with explaining_missing_packages():
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


after_import("detectron2.modeling", f"{__name__}.modeling")
