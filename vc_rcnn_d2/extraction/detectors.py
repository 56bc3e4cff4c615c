"""Finding boxes for users who have none."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from detectron2.data import MetadataCatalog
from detectron2.modeling import build_model
from PIL import Image
from torch import Tensor

from ..common.devices import sent
from ..common.errors import reading
from ..common.hub import model_folder
from ..config import load_config
from ..data.images import Size
from ..data.preparation import Preparation
from ..kernels.precision import computing_in
from ..kernels.transformer import on_onednn
from ..weights import fingerprints, load_into, read_weights
from .detections import Detections
from .detector_trunks import fuse_resnet, narrow


class Shown(NamedTuple):
    """Pictures of one resized shape. Padding would leak into DETR's backbone, and move boxes."""

    places: list[int]  # Among the pictures that were given
    pixels: Tensor  # (B, 3, H, W)
    sizes: list[Size]  # Before resizing


class Detector(ABC):
    """Its trunk runs in `dtype`. What places the boxes stays float32, to tell pixels apart."""

    class_names: dict[int, str]
    _weights: dict[str, Tensor]
    _settings = ""
    shares_cores_badly = False  # As `Family`'s. An unknown model may not be safe in threads.

    def __init__(self, device: torch.device) -> None:
        self.device, self.dtype = device, torch.float32

    def __call__(self, image: Image.Image) -> Detections:
        return self.find(self.show([self.prepare(image)], [image.size]))[0]

    @abstractmethod
    def prepare(self, image: Image.Image) -> Tensor:
        """(3, H, W). It touches no device, so that worker processes can call it."""

    @abstractmethod
    def _run(self, pixels: Tensor, sizes: list[Size]) -> list[Detections]:
        """On the CPU, and not yet clipped."""

    def show(self, prepared: Sequence[Tensor], sizes: Sequence[Size]) -> list[Shown]:
        by_shape = defaultdict(list)
        for place, pixels in enumerate(prepared):
            # A CPU is fastest on one picture at a time.
            by_shape[place if self.device.type == "cpu" else pixels.shape].append(place)
        return [
            Shown(own, torch.stack([prepared[at] for at in own]), [sizes[at] for at in own])
            for own in by_shape.values()
        ]

    @torch.no_grad()
    def find(self, shown: Sequence[Shown]) -> list[Detections]:
        """In the order in which the pictures were given to `show`."""
        found: dict[int, Detections] = {}
        for places, pixels, sizes in shown:
            with computing_in(torch.float32, self.device), on_onednn(self.device):
                own = self._run(sent(pixels, self.device), sizes)
            found |= dict(zip(places, map(Detections.inside, own, sizes), strict=True))
        return [found[place] for place in sorted(found)]

    def fingerprint(self) -> str:
        return fingerprints.fingerprint(self._settings, self._weights)


class Detectron2Detector(Detector):
    def __init__(self, weights: str, config_file: Path, device: torch.device) -> None:
        super().__init__(device)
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
        self._settings, self._weights = repr(self.preparation), self.model.state_dict()
        narrow(self.model.backbone, lambda: self.dtype)
        is_retinanet = cfg.MODEL.META_ARCHITECTURE == "RetinaNet"
        count = (cfg.MODEL.RETINANET if is_retinanet else cfg.MODEL.ROI_HEADS).NUM_CLASSES
        known = (MetadataCatalog.get(one).get("thing_classes", ()) for one in cfg.DATASETS.TRAIN)
        names = next((one for one in known if len(one) == count), map(str, range(count)))
        self.class_names = dict(enumerate(names))

    def prepare(self, image: Image.Image) -> Tensor:
        return torch.tensor(self.preparation(image, np.zeros((0, 4))).pixels).permute(2, 0, 1)

    def _run(self, pixels: Tensor, sizes: list[Size]) -> list[Detections]:
        inputs = [
            {"image": own, "width": width, "height": height}
            for own, (width, height) in zip(pixels, sizes, strict=True)
        ]
        found = (one["instances"].to("cpu") for one in self.model(inputs))
        return [Detections(one.pred_boxes.tensor, one.scores, one.pred_classes) for one in found]


class HuggingFaceDetector(Detector):
    def __init__(self, name: str, device: torch.device) -> None:
        super().__init__(device)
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
        self._weights, self.class_names = model.state_dict(), dict(model.config.id2label)
        if trunk := fuse_resnet(model):
            narrow(trunk, lambda: self.dtype)
            self.shares_cores_badly = device.type == "cpu"
        self.model: Any = model.to(device)

    def prepare(self, image: Image.Image) -> Tensor:
        return self.processor(image, return_tensors="pt")["pixel_values"][0]

    def _run(self, pixels: Tensor, sizes: list[Size]) -> list[Detections]:
        outputs = self.model(pixels)
        for name in ("logits", "pred_boxes"):  # Choosing among them would wait at every step.
            outputs[name] = outputs[name].cpu()
        found = self.processor.post_process_object_detection(
            outputs, threshold=0.0, target_sizes=[size[::-1] for size in sizes]
        )
        return [Detections(one["boxes"], one["scores"], one["labels"]) for one in found]


def load_detector(name: str, config_file: Path | None, device: torch.device) -> Detector:
    if config_file:
        return Detectron2Detector(name, config_file, device)
    return HuggingFaceDetector(name, device)
