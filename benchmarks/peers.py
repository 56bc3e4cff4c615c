"""What users could run instead. None of it goes through our model code or image preparation."""

import sys
import threading
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from detectron2.data import transforms
from detectron2.data.detection_utils import read_image
from detectron2.modeling import build_model
from detectron2.structures import Boxes, ImageList
from PIL import Image
from torch.utils.data import DataLoader

from vc_rcnn_d2.common.devices import default_device, reuse_freed_memory
from vc_rcnn_d2.data.workers import default_workers
from vc_rcnn_d2.extraction.lanes import side_by_side
from vc_rcnn_d2.kernels.precision import has_native_bfloat16
from vc_rcnn_d2.weights import read_weights

from .workload import Job


class Stock:
    """Detectron2 as it comes: its FPN, ROIPooler and box head, one image at a time."""

    batch_size = lanes = 1

    def __init__(self, checkpoint: Path, device: str | None = None) -> None:
        weights = read_weights(checkpoint)
        self.cfg = cfg = weights.description.to_config()
        cfg.MODEL.DEVICE = device or default_device()
        cfg.MODEL.BACKBONE.NAME = "build_resnet_fpn_backbone"
        cfg.MODEL.ROI_HEADS.NAME = "StandardROIHeads"
        self.model = build_model(cfg).eval()
        missing = self.model.load_state_dict(weights.state, strict=False).missing_keys
        assert all("box_predictor" in key for key in missing), missing
        size = cfg.INPUT.MIN_SIZE_TEST
        self.resize = transforms.ResizeShortestEdge([size, size], cfg.INPUT.MAX_SIZE_TEST)
        self.workers = 0 if cfg.MODEL.DEVICE == "cpu" else cfg.DATALOADER.NUM_WORKERS

    def load(self, job: Job, key: str) -> dict:
        image = read_image(job.images / f"{key}.jpg", self.cfg.INPUT.FORMAT)
        resize = self.resize.get_transform(image)
        pixels = np.ascontiguousarray(resize.apply_image(image).transpose(2, 0, 1))
        boxes = Boxes(torch.tensor(resize.apply_box(np.load(job.boxes / f"{key}.npy"))))
        boxes.clip(pixels.shape[1:])
        return {"key": key, "image": torch.from_numpy(pixels), "boxes": boxes}

    def pyramid(self, images: ImageList) -> dict[str, torch.Tensor]:
        return self.model.backbone(images.tensor)

    def head(self, pooled: torch.Tensor) -> torch.Tensor:
        return self.model.roi_heads.box_head(pooled)

    def batches(self, job: Job) -> list[list[str]]:
        if self.batch_size == 1:
            return [[key] for key in job.ids()]
        by_size = defaultdict(list)
        for key in job.ids():
            with Image.open(job.images / f"{key}.jpg") as image:
                resize = self.resize.get_transform(np.empty((image.height, image.width, 0)))
            by_size[-(-resize.new_h // 32), -(-resize.new_w // 32)].append(key)
        step = self.batch_size
        return [
            keys[at : at + step] for keys in by_size.values() for at in range(0, len(keys), step)
        ]

    @torch.no_grad()
    def features(self, batch: list[dict]) -> dict[str, torch.Tensor]:
        heads, levels = self.model.roi_heads, self.pyramid(self.model.preprocess_image(batch))
        boxes = [item["boxes"].to(self.model.device) for item in batch]
        pooled = heads.box_pooler([levels[name] for name in heads.box_in_features], boxes)
        rows = self.head(pooled).float().cpu().split([len(one) for one in boxes])
        return {item["key"]: own for item, own in zip(batch, rows, strict=True)}

    def extract(self, job: Job, output: Path) -> None:
        output.mkdir(parents=True)
        loader = DataLoader(
            self.batches(job),
            batch_size=None,
            num_workers=self.workers,
            collate_fn=lambda keys: [self.load(job, key) for key in keys],
            pin_memory=self.batch_size > 1 and self.model.device.type == "cuda",
        )
        for found in side_by_side(self.features, loader, self.lanes):
            for key, rows in found.items():
                np.save(output / f"{key}.npy", rows.numpy())


class Tuned(Stock):
    """With autocast, channels-last, batching, and our allocator settings and worker count."""

    def __init__(self, checkpoint: Path) -> None:
        super().__init__(checkpoint)
        reuse_freed_memory()
        device = self.model.device
        self.model.to(memory_format=torch.channels_last)
        self.is_bf16 = has_native_bfloat16(device)
        self.workers = default_workers(device)
        self.batch_size = (
            16 if device.type == "cuda" else max(1, 800 // self.cfg.INPUT.MIN_SIZE_TEST) ** 2
        )

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.model.device.type, torch.bfloat16, self.is_bf16)

    def pyramid(self, images: ImageList) -> dict[str, torch.Tensor]:
        with self.autocast():
            levels = self.model.backbone(
                images.tensor.contiguous(memory_format=torch.channels_last)
            )
        # RoIAlign casts the boxes to the map's type, so it needs float32 to be right.
        return {name: level.float() for name, level in levels.items()}

    def head(self, pooled: torch.Tensor) -> torch.Tensor:
        with self.autocast():
            return super().head(pooled)


def import_openvino():
    sys.modules["openvino_telemetry"] = None  # Makes it fall back on a stub that sends nothing.
    import openvino

    return openvino


class Requests(threading.local):
    """One for each thread, as OpenVINO asks."""

    def __init__(self, compiled) -> None:
        self.infer = compiled.create_infer_request().infer


def compiled_by_openvino(path: Path, lanes: int, **settings: object) -> Requests:
    settings["PERFORMANCE_HINT"] = "LATENCY" if lanes == 1 else "THROUGHPUT"
    settings |= {"NUM_STREAMS": str(lanes), "INFERENCE_NUM_THREADS": torch.get_num_threads()}
    return Requests(import_openvino().Core().compile_model(path, "CPU", settings))


class OpenVino(Tuned):
    """The whole backbone and FPN in OpenVINO, converted beforehand for any image size."""

    LEVELS = ("p2", "p3", "p4", "p5")

    def __init__(self, checkpoint: Path, precision: str, lanes: int = 1) -> None:
        super().__init__(checkpoint)
        self.is_bf16, self.lanes = precision == "bf16", lanes
        self.request = compiled_by_openvino(
            checkpoint.with_suffix(".xml"), lanes, INFERENCE_PRECISION_HINT=precision
        )

    def pyramid(self, images: ImageList) -> dict[str, torch.Tensor]:
        outputs = self.request.infer([images.tensor.numpy()], share_inputs=True, share_outputs=True)
        return {name: torch.from_numpy(outputs[place]) for place, name in enumerate(self.LEVELS)}

    @staticmethod
    def convert(checkpoint: Path) -> None:
        openvino = import_openvino()
        backbone, example = Stock(checkpoint, "cpu").model.backbone, torch.zeros(1, 3, 64, 96)
        with torch.no_grad():
            traced = torch.jit.trace(backbone, example, check_trace=False, strict=False)
        model = openvino.convert_model(traced, example_input=example, input=[-1, 3, -1, -1])
        openvino.save_model(model, checkpoint.with_suffix(".xml"), compress_to_fp16=False)
