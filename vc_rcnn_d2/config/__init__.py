"""Our config keys, and loading a recipe."""

from .keys import add_vc_rcnn_config, default_config, override
from .recipes import RECIPES, load_config

__all__ = ["RECIPES", "add_vc_rcnn_config", "default_config", "load_config", "override"]
