"""VC R-CNN for Detectron2. Importing the package registers its heads and backbone."""

from importlib.util import find_spec

if find_spec("detectron2") is None:
    raise ImportError(
        "vc_rcnn_d2 needs Detectron2, which has no official pip package. Use ./run from the "
        "checkout, or `conda install -c conda-forge detectron2`, or build it from "
        "https://github.com/facebookresearch/detectron2."
    )

from .config import add_vc_rcnn_config
from .errors import InputError
from .extraction import FeatureExtractor
from .modeling import VCROIHeads

__all__ = ["FeatureExtractor", "InputError", "VCROIHeads", "add_vc_rcnn_config"]
