"""What a backbone declares about itself, so that nothing else needs to know its kind."""

from collections.abc import Callable, Iterable
from typing import Any, Protocol, TypeVar

from detectron2.config import CfgNode
from detectron2.layers import FrozenBatchNorm2d
from detectron2.modeling import BACKBONE_REGISTRY, Backbone
from torch import Tensor

from ...common.errors import InputError

Builder = TypeVar("Builder", bound=Callable[..., Any])
Statistics = dict[str, Tensor]  # What int8 needs to know of each layer's inputs and outputs


class Quantiser(Protocol):
    """Switches one backbone between floating point and int8."""

    def measure(self, batches: Iterable[Tensor]) -> Statistics:
        """Run in floating point on normalised images, (B, 3, H, W), and note the ranges."""

    def use(self, statistics: Statistics | None, levels: int = 0) -> None:
        """Compute with weights from -`levels` to `levels`; or with None, in floating point."""


class Family:
    """The defaults suit any Detectron2 backbone whose pixels and sizes are set in the config."""

    trunk = "backbone.bottom_up."  # How the state-dict keys of the pretrained part start
    inherited: tuple[str, ...] = ()  # Keys that its weights load cleanly but wrongly without
    fast_builder: str | None = None  # Another builder's name, for the same weights and features
    weights_key: str | None = None  # The key that names its weights, if it fetches them itself

    def title(self, cfg: CfgNode) -> str:
        """For reports and model cards."""
        return cfg.MODEL.BACKBONE.NAME

    def settings(self, cfg: CfgNode) -> dict[str, Any]:
        """Config values that follow from the backbone, by their dotted names.

        Its normalisation is INPUT.FORMAT with MODEL.PIXEL_MEAN and PIXEL_STD, out of 255. Its size
        rule is INPUT.MIN_SIZE_TEST and MAX_SIZE_TEST, and then padding to its `size_divisibility`
        or resizing to INPUT.SIZE_MULTIPLE.
        """
        return {}

    def is_frozen(self, cfg: CfgNode) -> bool:
        """Whether none of it learns and `cfg` identifies its weights: it then pools just once."""
        return False

    def expect(self, backbone: Backbone, sizes: list[tuple[int, int]]) -> None:
        """Hear the height and width of each image in the next training batch, before padding."""

    def for_extraction(self, backbone: Backbone) -> None:
        """Make it ready for inference on batches whose images are of one padded size."""
        FrozenBatchNorm2d.convert_frozen_batchnorm(backbone)

    def shares_cores_badly(self, cfg: CfgNode, precision: str) -> bool:
        """Whether a CPU should run several images side by side, in threads of their own."""
        return False

    def quantiser(self, backbone: Backbone) -> Quantiser:
        """For the precision int8."""
        raise InputError("This backbone has no int8 path. Use --precision auto.")


FAMILIES: dict[str, Family] = {}


def register_backbone(family: Family) -> Callable[[Builder], Builder]:
    """Registers `builder(cfg, input_shape)` with Detectron2, and `family` under the same name."""

    def register(builder: Builder) -> Builder:
        BACKBONE_REGISTRY.register(builder)
        FAMILIES[builder.__name__] = family
        return builder

    return register


def family_of(cfg: CfgNode) -> Family:
    """That of MODEL.BACKBONE.NAME, or the defaults for a backbone that declared none."""
    return FAMILIES.get(cfg.MODEL.BACKBONE.NAME) or Family()
