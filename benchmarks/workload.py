"""The weights, images and boxes that all contenders share."""

import argparse
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from detectron2.modeling import build_model

from vc_rcnn_d2.config import load_config
from vc_rcnn_d2.data.images import image_size
from vc_rcnn_d2.stores import open_store
from vc_rcnn_d2.weights import Description, load_trained, save_checkpoint

from .data import add_argument, located


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_argument(parser)
    parser.add_argument(
        "--models",
        nargs="+",
        default=["50", "101"],
        help="checkpoints, or ResNet depths to give random weights",
    )
    parser.add_argument("--rounds", type=int, default=3)


def pairings(arguments: argparse.Namespace, main_case: str) -> Iterator[tuple[str, str]]:
    """Models and cases. Only the first model gets all cases: they differ little between models."""
    for place, model in enumerate(arguments.models):
        yield from ((model, case) for case in arguments.cases if place == 0 or case == main_case)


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


def photographs(data: Path) -> list[Path]:
    return sorted(located(data, "coco-full-size/images").iterdir())


def write_job(data: Path, folder: Path, numbers: Sequence[int], boxes_each: int) -> Job:
    """Number n is photograph n, cyclically, with real bottom-up boxes rescaled to it."""
    files = photographs(data)
    tsv = open_store(located(data, "bottom-up"))
    sets = [record.boxes / (record.size * 2) for record in tsv.readable(tsv.names, False)]
    sizes = [image_size(path) for path in files]
    job = Job(folder / "images", folder / "boxes")
    job.images.mkdir(parents=True)
    job.boxes.mkdir()
    for number in numbers:
        place = number % len(files)
        (job.images / f"{number}.jpg").symlink_to(files[place].resolve())
        first = place % len(sets)
        shares = np.resize(np.concatenate(sets[first:] + sets[:first]), (boxes_each, 4))
        np.save(job.boxes / f"{number}.npy", (shares * (sizes[place] * 2)).astype(np.float32))
    return job
