"""What users could run in place of the shipped model, with the same weights."""

from pathlib import Path

import numpy as np
import timm
import torch
import torch.nn.functional as F
from PIL import Image
from torch.utils.data import DataLoader
from torchvision.ops import roi_align

from vc_rcnn_d2.common.devices import default_device, reuse_freed_memory
from vc_rcnn_d2.common.hub import model_folder
from vc_rcnn_d2.data.workers import default_workers
from vc_rcnn_d2.extraction.lanes import side_by_side
from vc_rcnn_d2.weights import SHIPPED, load_trained, read_weights
from vc_rcnn_d2.weights.onnx_graph import export_onnx

from .peers import compiled_by_openvino
from .workload import Job

LONG_SIDE, PATCH = 448, 14


class Peer:
    """One image at a time in each lane, with our allocator settings and worker count."""

    lanes = 1

    def load(self, job: Job, key: str) -> tuple[str, torch.Tensor, torch.Tensor]:
        image = Image.open(job.images / f"{key}.jpg").convert("RGB")
        size = [
            round(int(side * LONG_SIDE / max(image.size) + 0.5) / PATCH) * PATCH
            for side in image.size
        ]
        boxes = np.load(job.boxes / f"{key}.npy") * np.divide(size * 2, image.size * 2)
        pixels = np.array(image.resize(size, Image.Resampling.BICUBIC))
        return key, torch.from_numpy(pixels), torch.from_numpy(boxes).float()

    def features(self, pixels: torch.Tensor, boxes: torch.Tensor) -> np.ndarray:
        raise NotImplementedError

    def extract(self, job: Job, output: Path) -> None:
        reuse_freed_memory()
        output.mkdir(parents=True)
        workers = default_workers(torch.device(default_device()))
        loader = DataLoader(
            job.ids(), None, num_workers=workers, collate_fn=lambda key: self.load(job, key)
        )
        found = side_by_side(lambda one: (one[0], self.features(*one[1:])), loader, self.lanes)
        for key, rows in found:
            np.save(output / f"{key}.npy", rows)


class Timm(Peer):
    """timm with torchvision's RoIAlign, in float32."""

    def __init__(self, checkpoint: Path) -> None:
        weights, self.device = read_weights(SHIPPED), default_device()
        folder = model_folder(weights.description.config["MODEL"]["TIMM"]["NAME"])
        self.trunk = (
            timm.create_model(f"local-dir:{folder}", True, dynamic_img_size=True)
            .eval()
            .to(self.device)
        )
        self.mean, self.std = (
            torch.tensor(self.trunk.pretrained_cfg[name], device=self.device)
            for name in ("mean", "std")
        )
        self.layers = [
            [
                weights.state[f"roi_heads.box_head.{layer}.{part}"].to(self.device)
                for part in ("weight", "bias")
            ]
            for layer in ("fc1", "fc2")
        ]

    @torch.no_grad()
    def features(self, pixels: torch.Tensor, boxes: torch.Tensor) -> np.ndarray:
        image = ((pixels.to(self.device) / 255 - self.mean) / self.std).permute(2, 0, 1)[None]
        grid = [side // PATCH for side in pixels.shape[:2]]
        maps = self.trunk.forward_features(image)[:, 1:].unflatten(1, grid).permute(0, 3, 1, 2)
        rows = roi_align(maps, [boxes.to(self.device)], 3, 1 / PATCH, aligned=True).flatten(1)
        rows = F.layer_norm(rows, rows.shape[1:])
        for layer in self.layers:
            rows = F.linear(rows, *layer).relu()
        return rows.cpu().numpy()


def write_graph(checkpoint: Path) -> None:
    export_onnx(load_trained(SHIPPED), checkpoint.with_suffix(".onnx"))


class OnnxRuntime(Peer):
    def __init__(self, checkpoint: Path, lanes: int = 1) -> None:
        import onnxruntime

        self.lanes, options = lanes, onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads() // lanes
        self.session = onnxruntime.InferenceSession(checkpoint.with_suffix(".onnx"), options)

    def features(self, pixels: torch.Tensor, boxes: torch.Tensor) -> np.ndarray:
        return self.session.run(["features"], {"image": pixels.numpy(), "boxes": boxes.numpy()})[0]


class OpenVino(Peer):
    """At its default precision, which is bfloat16 where the processor has that."""

    def __init__(self, checkpoint: Path, lanes: int = 1) -> None:
        self.lanes = lanes
        self.request = compiled_by_openvino(checkpoint.with_suffix(".onnx"), lanes)

    def features(self, pixels: torch.Tensor, boxes: torch.Tensor) -> np.ndarray:
        return self.request.infer({"image": pixels.numpy(), "boxes": boxes.numpy()})["features"]
