"""Finding boxes for users who have none."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from detectron2.data import MetadataCatalog
from detectron2.layers import batched_nms, nms
from detectron2.modeling import build_model
from PIL import Image
from torch import Tensor, nn

from ..common.errors import InputError, reading
from ..common.hub import model_folder
from ..config import load_config
from ..data.preparation import Preparation
from ..weights import fingerprints, load_into, read_weights

DEFAULT_DETECTOR = "facebook/detr-resnet-50"
SURE = 0.9  # DETR's scores are near 0 or 1, and a label should be right more often than a region.
_SAME_REGION_IOU = 0.7


class Detections(NamedTuple):
    boxes: Tensor  # (n, 4): x1, y1, x2, y2 in the image's pixels
    scores: Tensor  # (n,)
    labels: Tensor  # (n,), as keys of the detector's `class_names`

    def inside(self, size: tuple[int, int]) -> "Detections":
        """On the CPU and clipped, without the boxes of which nothing is left."""
        boxes = self.boxes.float().cpu().clamp(torch.zeros(4), torch.tensor(size * 2))
        real = (boxes[:, 2:] > boxes[:, :2]).all(1)
        return Detections(boxes[real], self.scores.float().cpu()[real], self.labels.cpu()[real])

    def confident(self, threshold: float) -> "Detections":
        """Best first, with each object once. There may be none."""
        order = batched_nms(self.boxes, self.scores, self.labels, _SAME_REGION_IOU)
        return Detections(*(part[order[self.scores[order] >= threshold]] for part in self))


@dataclass(frozen=True)
class Selection:
    """As in bottom-up attention: the boxes that reach `threshold`, but `fewest` to `most`."""

    fewest: int = 10
    most: int = 100
    threshold: float = 0.2

    def __call__(self, found: Detections) -> np.ndarray:
        boxes, scores, _ = found
        if len(boxes) < self.fewest:
            raise InputError(f"The detector found only {len(boxes)} boxes. Lower --num-boxes.")
        # A detector names one region under several classes; such repeats come last.
        distinct = nms(boxes, scores, _SAME_REGION_IOU)
        by_score = scores.argsort(descending=True, stable=True)
        order = torch.cat([distinct, by_score[~torch.isin(by_score, distinct)]])
        confident = int((scores[distinct] >= self.threshold).sum())
        return boxes[order[: min(max(confident, self.fewest), self.most)]].numpy()


class Detector(Protocol):
    model: nn.Module
    class_names: dict[int, str]

    def __call__(self, image: Image.Image) -> Detections: ...


class Detectron2Detector:
    def __init__(self, weights: str, config_file: Path, device: torch.device) -> None:
        cfg = load_config(config_file)
        cfg.MODEL.DEVICE, cfg.MODEL.MASK_ON, cfg.MODEL.KEYPOINT_ON = str(device), False, False
        cfg.MODEL.ROI_HEADS.SCORE_THRESH_TEST = cfg.MODEL.RETINANET.SCORE_THRESH_TEST = 0.0
        cfg.TEST.DETECTIONS_PER_IMAGE = 1000
        with reading(config_file, "Give the config of a Detectron2 detector.", AssertionError):
            self.model = build_model(cfg).eval()
        # Whole layers, so that the mask heads and anchor buffers of released models are left out.
        layers = {".".join(key.split(".")[:2]) + "." for key in self.model.state_dict()}
        load_into(self.model, read_weights(weights), sorted(layers))
        self.preparation = Preparation.from_config(cfg)
        is_retinanet = cfg.MODEL.META_ARCHITECTURE == "RetinaNet"
        count = (cfg.MODEL.RETINANET if is_retinanet else cfg.MODEL.ROI_HEADS).NUM_CLASSES
        known = (MetadataCatalog.get(one).get("thing_classes", ()) for one in cfg.DATASETS.TRAIN)
        names = next((one for one in known if len(one) == count), map(str, range(count)))
        self.class_names = dict(enumerate(names))

    @torch.no_grad()
    def __call__(self, image: Image.Image) -> Detections:
        pixels = torch.tensor(self.preparation(image, np.zeros((0, 4))).pixels).permute(2, 0, 1)
        (found,) = self.model([{"image": pixels, "width": image.width, "height": image.height}])
        own = found["instances"]
        return Detections(own.pred_boxes.tensor, own.scores, own.pred_classes).inside(image.size)


class HuggingFaceDetector:
    def __init__(self, name: str, device: torch.device) -> None:
        folder = model_folder(name, "preprocessor_config.json")

        from transformers import AutoImageProcessor, AutoModelForObjectDetection  # Slow to import
        from transformers.utils import logging

        logging.set_verbosity_error()  # It reports batch norms' counters, at length.
        logging.disable_progress_bar()
        remedy = "Give a Hugging Face detector, or add --detector-config for Detectron2."
        with reading(name, remedy, RuntimeError):
            self.processor = AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
            model, loading = AutoModelForObjectDetection.from_pretrained(
                folder, trust_remote_code=False, use_safetensors=True, output_loading_info=True
            )
            if loading["missing_keys"]:  # They would be left random, with a warning.
                raise ValueError(f"it has no weights for {min(loading['missing_keys'])}")
        self.model: Any = model.to(device)
        self.class_names = dict(self.model.config.id2label)

    @torch.no_grad()
    def __call__(self, image: Image.Image) -> Detections:
        """One image at a time: DETR's backbone would take in a batch's padding."""
        outputs = self.model(**self.processor(image, return_tensors="pt").to(self.model.device))
        (found,) = self.processor.post_process_object_detection(
            outputs, threshold=0.0, target_sizes=[(image.height, image.width)]
        )
        return Detections(found["boxes"], found["scores"], found["labels"]).inside(image.size)


def load_detector(name: str, config_file: Path | None, device: torch.device) -> Detector:
    if config_file:
        return Detectron2Detector(name, config_file, device)
    return HuggingFaceDetector(name, device)


def fingerprint(detector: Detector) -> str:
    settings = repr(getattr(detector, "preparation", ""))
    return fingerprints.fingerprint(settings, detector.model.state_dict())
