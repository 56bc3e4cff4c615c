"""Trunk, pooling and heads as one ONNX graph, for inference without Detectron2."""

import json
import logging
import warnings
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..common.errors import InputError
from ..common.files import write_bytes
from ..modeling import TimmTrunk
from ..modeling.backbones.timm_models import as_maps
from .export import check_unused
from .fitting import TrainedModel


class _Whole(nn.Module):
    def __init__(self, trained: TrainedModel) -> None:
        super().__init__()
        self.model = trained.model.requires_grad_(False)

    def forward(self, image: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
        """RGB uint8 (H, W, 3), already resized, and (N, 4) in its pixels."""
        model, heads = self.model, self.model.roi_heads
        pixels = (image.permute(2, 0, 1).float() - model.pixel_mean) / model.pixel_std
        maps = as_maps(model.backbone.model, pixels[None], model.backbone.stride)
        features = heads.region_features(
            heads.box_pooler.level_poolers[0](maps, F.pad(boxes, (1, 0)))
        )
        return features, heads.self_predictor(features).softmax(1)


def export_onnx(trained: TrainedModel, path: Path) -> None:
    """Its metadata has the class names, and the size rule that the caller must follow."""
    check_unused(path)
    if not isinstance(trained.model.backbone, TimmTrunk) or trained.description is None:
        raise InputError("Only a model on a timm trunk can be written as ONNX. Leave --format out.")
    stride, sizes, count = trained.model.backbone.stride, trained.cfg.INPUT, torch.export.Dim
    example = torch.zeros(5 * stride, 7 * stride, 3, dtype=torch.uint8), torch.rand(4, 4).cumsum(1)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program: Any = torch.onnx.export(
            _Whole(trained).eval(),
            example,
            dynamo=True,
            verbose=False,
            input_names=["image", "boxes"],
            output_names=["features", "classes"],
            dynamic_shapes=({0: count.DYNAMIC, 1: count.DYNAMIC}, {0: count.DYNAMIC}),
        )
    about = {
        "class_names": trained.description.class_names,
        "short_side": sizes.MIN_SIZE_TEST,
        "longest_side": sizes.MAX_SIZE_TEST,
        "size_multiple": sizes.SIZE_MULTIPLE,
        "interpolation": sizes.INTERPOLATION,
    }
    program.model.metadata_props["vc_rcnn"] = json.dumps(about)
    write_bytes(path, program.model_proto.SerializeToString())
