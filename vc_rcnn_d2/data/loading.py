"""Batches for Detectron2's model."""

import math
import signal
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.structures import Boxes, Instances
from torch import Tensor

from ..common.distributed import STOPPING_SIGNALS
from .datasets import Dataset, LabelledImage
from .images import load_image
from .preparation import Preparation, Prepared
from .sampling import own_share, steps
from .workers import Loader

ModelInput = dict[str, Any]


class Draw(NamedTuple):
    """One image of a batch."""

    place: int  # In the dataset
    preparation: Preparation


class _Example(NamedTuple):
    place: int
    shape: tuple[int, ...]
    boxes: np.ndarray


class Batches:
    """Lists of what `GeneralizedRCNN` takes, with the ground-truth boxes as the proposals."""

    def __init__(self, dataset: Dataset, batches: Iterable[list[Draw]], cfg: CfgNode) -> None:
        self._images = dataset.images
        self._loader = Loader(
            partial(_load_batch, dataset.images),
            batches,
            num_workers=cfg.DATALOADER.NUM_WORKERS,
            pin_memory=cfg.MODEL.DEVICE != "cpu",
            worker_init_fn=_ignore_termination,
        )

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[list[ModelInput]]:
        for pixels, examples in self._loader:
            parts = pixels.split([math.prod(example.shape) for example in examples])
            yield list(map(self._model_input, parts, examples))

    def _model_input(self, pixels: Tensor, example: _Example) -> ModelInput:
        image = self._images[example.place]
        labelled = labelled_input(image, example.place, example.boxes, example.shape[:2])
        return labelled | {"image": pixels.view(*example.shape).permute(2, 0, 1)}


def labelled_input(
    image: LabelledImage, place: int, boxes: np.ndarray, shape: Sequence[int]
) -> ModelInput:
    """All but the pixels. `boxes` are in an image whose height and width are `shape`."""
    corners, classes = Boxes(torch.from_numpy(boxes)), torch.from_numpy(image.classes)
    return {
        "proposals": Instances(shape, proposal_boxes=corners),
        "instances": Instances(shape, gt_boxes=corners, gt_classes=classes),
        "image_id": place,
        "file_name": image.path,
        **dict(zip(("width", "height"), image.frame, strict=True)),
    }


def _load_batch(
    images: Sequence[LabelledImage], draws: list[Draw]
) -> tuple[Tensor, list[_Example]]:
    """All the pixels go in one tensor, however large the batch: see `Loader`."""
    prepared = [_prepare(images[place], preparation) for place, preparation in draws]
    examples = [
        _Example(draw.place, pixels.shape, boxes)
        for draw, (pixels, boxes) in zip(draws, prepared, strict=True)
    ]
    return torch.from_numpy(np.concatenate([one.pixels.ravel() for one in prepared])), examples


def _prepare(image: LabelledImage, preparation: Preparation) -> Prepared:
    decoded = load_image(image.path, image.size, preparation.use_exif)
    boxes = image.boxes
    if preparation.like_authors:  # They read COCO's boxes as x2 = x + width - 1.
        boxes = np.hstack([boxes[:, :2], np.maximum(boxes[:, 2:] - 1, boxes[:, :2].clip(0.01))])
    return preparation(decoded, boxes, image.size)


def _ignore_termination(_: int) -> None:
    # A cluster or a terminal signals every process, and the trainer needs its workers to save.
    for number in STOPPING_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def load_one(image: LabelledImage, cfg: CfgNode) -> ModelInput:
    """As at test time, and in this process."""
    pixels, boxes = _prepare(image, Preparation.from_config(cfg))
    return labelled_input(image, 0, boxes, pixels.shape[:2]) | {
        "image": torch.tensor(pixels).permute(2, 0, 1)
    }


def evaluation_loader(dataset: Dataset, cfg: CfgNode) -> Batches:
    """This process's share of the images, singly: padding to a batch would change features."""
    preparation = Preparation.from_config(cfg)
    share = range(len(dataset.images))[own_share()]
    return Batches(dataset, [[Draw(index, preparation)] for index in share], cfg)


def training_loader(dataset: Dataset, cfg: CfgNode, first_step: int = 0) -> Batches:
    """This process's share of each global batch, from `first_step` on."""
    batches = (_augment(*step, cfg)[own_share()] for step in steps(dataset, cfg, first_step))
    return Batches(dataset, batches, cfg)


def _augment(random: np.random.Generator, indices: list[int], cfg: CfgNode) -> list[Draw]:
    sizes = np.atleast_1d(cfg.INPUT.MIN_SIZE_TRAIN)
    if cfg.INPUT.MIN_SIZE_TRAIN_SAMPLING == "range":
        sizes = np.arange(sizes[0], sizes[-1] + 1)
    # One size for the whole batch, again to save padding.
    preparation = replace(
        Preparation.from_config(cfg),
        short_side=int(random.choice(sizes)),
        longest_side=cfg.INPUT.MAX_SIZE_TRAIN,
    )
    flips = cfg.INPUT.RANDOM_FLIP == "horizontal"
    return [
        Draw(index, replace(preparation, flip=flips and random.random() < 0.5)) for index in indices
    ]
