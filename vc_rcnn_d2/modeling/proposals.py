"""Boxes for the heads, where Detectron2 expects an RPN."""

from detectron2.config import CfgNode
from detectron2.modeling import PROPOSAL_GENERATOR_REGISTRY
from detectron2.structures import ImageList, Instances
from torch import Tensor, nn

from ..common.errors import InputError


@PROPOSAL_GENERATOR_REGISTRY.register()
class GroundTruthBoxes(nn.Module):
    """Takes the RPN's place, so that the heads train with Detectron2's stock data loader."""

    def __init__(self, cfg: CfgNode | None = None, input_shape: object = None) -> None:
        super().__init__()

    def forward(
        self, images: ImageList, features: object, targets: list[Instances] | None = None
    ) -> tuple[list[Instances], dict[str, Tensor]]:
        if targets is None:
            raise InputError(
                "GroundTruthBoxes has no boxes at test time. Use FeatureExtractor, or the proposal "
                "generator PrecomputedProposals with `proposals` in each input."
            )
        return [Instances(image.image_size, proposal_boxes=image.gt_boxes) for image in targets], {}
