"""The weights, images and boxes that all contenders share."""

import argparse
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from detectron2.modeling import build_model
from PIL import Image

from vc_rcnn_d2.common.files import user_cache
from vc_rcnn_d2.config import load_config
from vc_rcnn_d2.data.images import image_size
from vc_rcnn_d2.weights import Description, load_trained, save_checkpoint

_SIZES = [(640, 480), (640, 427), (480, 640), (640, 426), (500, 375), (427, 640)]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--photos", type=Path, metavar="DIR", help="JPEGs; by default generated")
    parser.add_argument(
        "--models",
        nargs="+",
        default=["shipped", "50", "101"],
        help="shipped, checkpoints of ResNets, or their depths for random weights",
    )
    parser.add_argument("--rounds", type=int, default=3)


def pairings(arguments: argparse.Namespace, main_case: str) -> Iterator[tuple[str, str]]:
    """Models and cases. Only the first ResNet gets all cases: they differ little between models."""
    first = next((model for model in arguments.models if model != "shipped"), None)
    for model in arguments.models:
        yield from (
            (model, case) for case in arguments.cases if model == first or case == main_case
        )


def write_model(model: str, short_side: int, path: Path) -> str:
    """Save the model with this input size, and return a name for it."""
    if model.isdigit():
        cfg = load_config("vc_R_101_FPN.yaml")
        cfg.MODEL.RESNETS.DEPTH, cfg.MODEL.DEVICE = int(model), "cpu"
        cfg.MODEL.PIXEL_STD = [58.0] * 3
        torch.manual_seed(0)
        network = build_model(cfg)
        for name, tensor in network.state_dict().items():
            if name.endswith("conv3.norm.weight"):
                tensor.fill_(0.3)  # Keeps activations from growing with depth.
        names = [str(number) for number in range(cfg.MODEL.ROI_HEADS.NUM_CLASSES)]
    else:
        trained = load_trained(model)
        cfg, network, names = trained.cfg, trained.model, trained.description.class_names
    cfg.INPUT.MIN_SIZE_TEST, cfg.INPUT.MAX_SIZE_TEST = short_side, round(short_side * 1333 / 800)
    save_checkpoint(path, network, Description.of(cfg, names))
    return f"R-{cfg.MODEL.RESNETS.DEPTH} ({'random' if model.isdigit() else 'trained'} weights)"


@dataclass(frozen=True)
class Job:
    """Folders of <id>.jpg and of <id>.npy boxes."""

    images: Path
    boxes: Path

    def ids(self) -> list[str]:
        return sorted((path.stem for path in self.boxes.iterdir()), key=int)


def photographs(folder: Path | None) -> list[Path]:
    """Generated ones have COCO's usual sizes, and compress about as photographs do."""
    if folder is None:
        folder, random = user_cache() / "benchmark-pictures", np.random.default_rng(0)
        folder.mkdir(parents=True, exist_ok=True)
        for number, size in enumerate(_SIZES * 8):
            layers = (
                Image.fromarray(random.integers(256, size=(side, side, 3), dtype=np.uint8)).resize(
                    size
                )
                for side in (6, 60, 400)
            )
            pixels = np.average(list(map(np.asarray, layers)), 0, (5, 3, 2)).astype(np.uint8)
            if not (path := folder / f"{number:02}.jpg").exists():
                Image.fromarray(pixels).save(path, quality=92)
    found = sorted(one for one in folder.rglob("*") if one.suffix.lower() in (".jpg", ".jpeg"))
    return found or sys.exit(f"error: {folder} holds no JPEG files.")


def boxes_of(number: int, count: int, size: tuple[int, int]) -> np.ndarray:
    """Their sides run from a twelfth of the image's to all of it, as a detector's do."""
    random = np.random.default_rng(number)
    sides = (np.exp(random.uniform(-2.5, 0, (count, 1)) + random.normal(0, 0.3, (count, 2)))).clip(
        max=1
    )
    starts = random.uniform(0, 1 - sides)
    return (np.hstack([starts, starts + sides]) * (size * 2)).astype(np.float32)


def write_job(files: Sequence[Path], folder: Path, numbers: Sequence[int], boxes_each: int) -> Job:
    """Number n is photograph n, cyclically."""
    job = Job(folder / "images", folder / "boxes")
    job.images.mkdir(parents=True)
    job.boxes.mkdir()
    for number in numbers:
        file = files[number % len(files)]
        (job.images / f"{number}.jpg").symlink_to(file.resolve())
        np.save(job.boxes / f"{number}.npy", boxes_of(number, boxes_each, image_size(file)))
    return job
