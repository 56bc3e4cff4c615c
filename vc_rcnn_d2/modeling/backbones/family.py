"""What a backbone declares about itself, so that nothing else needs to know its kind."""

from collections.abc import Callable
from typing import Any, TypeVar

from detectron2.config import CfgNode
from detectron2.modeling import BACKBONE_REGISTRY

Builder = TypeVar("Builder", bound=Callable[..., Any])


class Family:
    """The defaults suit any Detectron2 backbone whose pixels and sizes are set in the config."""

    trunk = "backbone.bottom_up."  # How the state-dict keys of the pretrained part start
    inherited: tuple[str, ...] = ()  # Keys that its weights load cleanly but wrongly without
    fast_builder: str | None = None  # Another builder's name, for the same weights and features

    def title(self, cfg: CfgNode) -> str:
        """For reports and model cards."""
        return cfg.MODEL.BACKBONE.NAME

    def settings(self, cfg: CfgNode) -> dict[str, Any]:
        """Config values that follow from the backbone, by their dotted names.

        Its normalisation is INPUT.FORMAT with MODEL.PIXEL_MEAN and PIXEL_STD, out of 255. Its size
        rule is INPUT.MIN_SIZE_TEST and MAX_SIZE_TEST, and then padding to its `size_divisibility`.
        """
        return {}


FAMILIES: dict[str, Family] = {}


def register_backbone(family: Family) -> Callable[[Builder], Builder]:
    """Registers `builder(cfg, input_shape)` with Detectron2, and `family` under the same name."""

    def register(builder: Builder) -> Builder:
        BACKBONE_REGISTRY.register(builder)
        FAMILIES[builder.__name__] = family
        return builder

    return register


def family_of(cfg: CfgNode) -> Family:
    return FAMILIES.get(cfg.MODEL.BACKBONE.NAME) or Family()
