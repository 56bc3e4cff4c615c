"""Looking inside a trained model, region by region."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..data.datasets import LabelledImage
from ..extraction import FeatureExtractor
from ..modeling import Objective

_PARTNERS = 256


@dataclass
class Inspection:
    """Probabilities over the classes, (n, N), for the n boxes of one image."""

    image: LabelledImage
    own_class: Tensor
    context: dict[str, Tensor]  # What the objective has to show, by heading


@torch.no_grad()
def inspect(
    extractor: FeatureExtractor, images: list[LabelledImage], count: int
) -> list[Inspection]:
    """Of the first `count`. An objective may average over all `images`, so give typical ones."""
    heads = extractor.model.roi_heads
    if type(heads.context_predictor).explain is Objective.explain:  # It has nothing to show.
        images = images[:count]
    features = [
        torch.from_numpy(rows).to(extractor.device)
        for one in images
        for rows in extractor.extract_prepared([extractor.prepare(one.path, one.boxes, one.size)])
    ]
    everything = torch.cat(features)
    partners = everything[:: max(1, len(everything) // _PARTNERS)]
    inspections = []
    for image, x in zip(images[:count], features, strict=False):
        context = heads.context_predictor.explain(x, partners)
        own_class = heads.self_predictor(x).softmax(1).cpu()
        inspections.append(Inspection(image, own_class, {k: v.cpu() for k, v in context.items()}))
    return inspections
