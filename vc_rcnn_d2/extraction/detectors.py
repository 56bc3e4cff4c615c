"""Finding boxes for users who have none."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from detectron2.layers import nms
from detectron2.modeling import build_model
from PIL import Image
from torch import Tensor, nn

from ..common.errors import InputError, reading
from ..config import load_config
from ..data.matching import ImageFolders
from ..data.preparation import Preparation
from ..stores.keys import file_stem, keys_of_names
from ..stores.record import Record
from ..stores.store import Store
from ..weights import fingerprints, load_into, read_weights

_SAME_REGION_IOU = 0.7


@dataclass(frozen=True)
class Selection:
    """As in bottom-up attention: the boxes that reach `threshold`, but `fewest` to `most`."""

    fewest: int = 10
    most: int = 100
    threshold: float = 0.2

    def __call__(self, boxes: Tensor, scores: Tensor, size: tuple[int, int]) -> np.ndarray:
        boxes = boxes.float().cpu().clamp(torch.zeros(4), torch.tensor(size * 2))
        real = (boxes[:, 2:] > boxes[:, :2]).all(1)
        boxes, scores = boxes[real], scores.float().cpu()[real]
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

    def __call__(self, image: Image.Image) -> tuple[Tensor, Tensor]:
        """Boxes as x1, y1, x2, y2 in the image's pixels, and their scores."""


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

    def __call__(self, image: Image.Image) -> tuple[Tensor, Tensor]:
        pixels = torch.tensor(self.preparation(image, np.zeros((0, 4))).pixels).permute(2, 0, 1)
        (found,) = self.model([{"image": pixels, "width": image.width, "height": image.height}])
        return found["instances"].pred_boxes.tensor, found["instances"].scores


class HuggingFaceDetector:
    def __init__(self, name: str, device: torch.device) -> None:
        try:
            from transformers import AutoImageProcessor, AutoModelForObjectDetection
        except ImportError as error:
            raise InputError(
                "A Hugging Face detector needs `pip install transformers timm`. For a Detectron2 "
                "detector, add --detector-config."
            ) from error
        remedy = "Give a Hugging Face detector, or add --detector-config for Detectron2."
        with reading(name, remedy, RuntimeError):
            self.processor = AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
            model, loading = AutoModelForObjectDetection.from_pretrained(
                name, trust_remote_code=False, use_safetensors=True, output_loading_info=True
            )
            if loading["missing_keys"]:  # They would be left random, with a warning.
                raise ValueError(f"it has no weights for {min(loading['missing_keys'])}")
        self.model: Any = model.to(device)

    def __call__(self, image: Image.Image) -> tuple[Tensor, Tensor]:
        outputs = self.model(**self.processor(image, return_tensors="pt").to(self.model.device))
        (found,) = self.processor.post_process_object_detection(
            outputs, threshold=0.0, target_sizes=[(image.height, image.width)]
        )
        return found["boxes"], found["scores"]


def fingerprint(detector: Detector) -> str:
    settings = repr(getattr(detector, "preparation", ""))
    return fingerprints.fingerprint(settings, detector.model.state_dict())


class ImageList(Store):
    """Every image in the folders, as a source with no boxes."""

    def __init__(self, folders: ImageFolders) -> None:
        super().__init__(Path(" + ".join(folders.folders)))
        found = sorted(folders)
        if not found:
            raise InputError(f"{self.path} holds no images. Give the folder of the images.")
        self.paths = {}
        keys = keys_of_names([name for _, name in found])
        for key, (folder, name) in zip(keys, found, strict=True):
            self._add(key, name)
            self.paths[key] = f"{folder}/{name}"

    def load(self, key: str, with_features: bool) -> Record:
        return Record(key)

    def files(self) -> Iterable[str]:
        return ()


class DetectedBoxes(Store):
    """The same images, with boxes from a folder that other shards may still be filling."""

    def __init__(self, images: ImageList, folder: Path, failures: Mapping[str, str]) -> None:
        super().__init__(folder)
        self.names, self._failures = images.names, failures

    def load(self, key: str, with_features: bool) -> Record:
        if key in self._failures:
            raise InputError(self._failures[key])
        return Record(key, np.load(self.path / f"{file_stem(key)}.npy"))

    def files(self) -> Iterable[str]:
        return (f"{self.path}/{key}.npy" for key in self.names)
