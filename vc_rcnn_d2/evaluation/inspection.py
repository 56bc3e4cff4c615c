"""Looking inside a trained model, region by region."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..data.datasets import LabelledImage
from ..extraction import FeatureExtractor

_PARTNERS = 256


@dataclass
class Inspection:
    """Probabilities over the classes, (n, N), for the n boxes of one image."""

    image: LabelledImage
    own_class: Tensor
    context: Tensor | None  # What x predicts of a neighbour, with y's term averaged out
    attention: Tensor | None  # Over the dictionary, when the box is the y


@torch.no_grad()
def inspect(extractor: FeatureExtractor, images: list[LabelledImage]) -> list[Inspection]:
    """y's term is averaged over regions of all `images`, so give enough to be typical."""
    heads: Any = extractor.model.roi_heads
    features = [
        torch.from_numpy(rows).to(extractor.device)
        for one in images
        for rows in extractor.extract_prepared([extractor.prepare(one.path, one.boxes, one.size)])
    ]
    everything = torch.cat(features)
    partners = everything[:: max(1, len(everything) // _PARTNERS)]
    predictor = heads.context_predictor
    from_y = predictor(partners).from_y if predictor else None

    inspections = []
    for image, x in zip(images, features, strict=True):
        context = None
        if predictor:
            rows = [(from_x + from_y).softmax(1).mean(0) for from_x in predictor(x).from_x]
            context = torch.stack(rows).cpu()
        attention = heads.intervention.attention(x).cpu() if heads.intervention else None
        own_class = heads.self_predictor(x).softmax(1).cpu()
        inspections.append(Inspection(image, own_class, context, attention))
    return inspections
