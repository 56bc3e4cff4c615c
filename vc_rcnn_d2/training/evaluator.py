"""Scores of the two predictors on labelled boxes."""

import contextlib
import io
import tempfile
import uuid
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.evaluation import (
    COCOEvaluator,
    DatasetEvaluator,
    DatasetEvaluators,
    inference_on_dataset,
)
from detectron2.structures import BoxMode
from detectron2.utils import comm
from torch import Tensor

from ..data.datasets import Dataset
from ..data.loading import ModelInput
from ..modeling import Labels, Objective
from .feeds import Feed

_COMMON = ("pred_boxes", "pred_classes", "scores", "features", "self_logits")
Results = dict[str, dict[str, float]]


class VCEvaluator(DatasetEvaluator):
    """The self predictor's accuracies in per cent, and the objective's own scores.

    Inputs need their `instances`.
    """

    def __init__(
        self, objective: Objective, class_names: Sequence[str], class_counts: Sequence[int] = ()
    ) -> None:
        """`class_counts` gives the prior, by default from the evaluated boxes themselves."""
        self.objective, self.class_names, self.class_counts = objective, class_names, class_counts
        self.reset()

    def reset(self) -> None:
        self._images: dict[Any, dict[str, Tensor]] = {}

    def process(self, inputs: list[ModelInput], outputs: list[dict[str, Any]]) -> None:
        for given, output in zip(inputs, outputs, strict=True):
            predicted, classes = output["instances"].to("cpu"), given["instances"].gt_classes
            order = predicted.self_logits.argsort(dim=1, descending=True, stable=True)
            rows = {"classes": classes, "rank": (order == classes[:, None]).byte().argmax(1)}
            rows |= {
                name: own for name, own in predicted.get_fields().items() if name not in _COMMON
            }
            self._images[given["image_id"]] = rows

    def evaluate(self) -> Results:
        shares = comm.gather(self._images)
        if not comm.is_main_process():
            return {}
        merged = {key: rows for share in shares for key, rows in share.items()}
        images = [merged[key] for key in sorted(merged)]
        rows = {name: torch.cat([image[name] for image in images]) for name in images[0]}
        classes, rank = rows["classes"], rows["rank"]
        by_class = {
            self.class_names[number]: _per_cent(rank[classes == number] == 0)
            for number in classes.unique().tolist()
        }
        results = OrderedDict(
            self={
                "top1": _per_cent(rank == 0),
                "top5": _per_cent(rank < 5),
                "mean_class": float(np.mean(list(by_class.values()))),
            },
            # Detectron2 leaves names with a hyphen out of its printed summary.
            classes={f"top1-{name}": accuracy for name, accuracy in by_class.items()},
        )
        labels = Labels(classes, [len(image["classes"]) for image in images])
        seen = self.class_counts or classes.bincount(minlength=len(self.class_names)).tolist()
        if context := self.objective.scores(rows, labels, torch.tensor(seen)):
            results["context"] = context
        return results


def _per_cent(hits: Tensor) -> float:
    return 100 * float(hits.double().mean())


def evaluate(feed: Feed, dataset: Dataset, class_counts: Sequence[int]) -> Results:
    """Our scores and COCO's. Every process must call this; the main one gets the results."""
    with _coco_evaluator(dataset) as coco, contextlib.redirect_stdout(io.StringIO()):
        ours = VCEvaluator(
            feed.network.roi_heads.context_predictor, dataset.class_names, class_counts
        )
        evaluators = DatasetEvaluators([ours, coco])
        return inference_on_dataset(feed.model, feed.evaluation_batches(dataset), evaluators)


@contextlib.contextmanager
def _coco_evaluator(dataset: Dataset) -> Iterator[COCOEvaluator]:
    """On a clean copy of the labels: users' files often lack fields that pycocotools requires."""
    entries = [
        {
            "image_id": place,
            "file_name": image.path,
            **dict(zip(("width", "height"), image.size or (0, 0), strict=True)),
            "annotations": [
                {"bbox": box, "bbox_mode": BoxMode.XYXY_ABS, "category_id": number}
                for box, number in zip(image.boxes.tolist(), image.classes.tolist(), strict=True)
            ],
        }
        for place, image in enumerate(dataset.images)
    ]
    name = f"validation_{uuid.uuid4().hex[:8]}"
    DatasetCatalog.register(name, lambda: entries)
    MetadataCatalog.get(name).thing_classes = dataset.class_names
    try:
        with tempfile.TemporaryDirectory() as folder:
            yield COCOEvaluator(name, tasks=("bbox",), output_dir=folder, use_fast_impl=False)
    finally:
        DatasetCatalog.remove(name)
        MetadataCatalog.remove(name)
