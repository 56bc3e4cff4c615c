"""Batches for Detectron2's model. A training batch depends on the seed and the step alone."""

import math
import signal
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import count, islice
from typing import Any, NamedTuple

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.data.samplers import RepeatFactorTrainingSampler
from detectron2.structures import Boxes, Instances
from detectron2.utils import comm
from torch import Tensor

from .datasets import Dataset, LabelledImage
from .images import image_size, load_image
from .preparation import Preparation, Prepared
from .workers import Loader

ModelInput = dict[str, Any]


class Draw(NamedTuple):
    """One image of a batch."""

    place: int  # In the dataset
    preparation: Preparation
    flip: bool = False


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
        image, resized = self._images[example.place], example.shape[:2]
        corners, classes = torch.from_numpy(example.boxes), torch.from_numpy(image.classes)
        width, height = image.size or image_size(image.path)
        return {
            "image": pixels.view(*example.shape).permute(2, 0, 1),
            "proposals": Instances(resized, proposal_boxes=Boxes(corners)),
            "instances": Instances(resized, gt_boxes=Boxes(corners), gt_classes=classes),
            "image_id": example.place,
            "file_name": image.path,
            "width": width,
            "height": height,
        }


def _load_batch(
    images: Sequence[LabelledImage], draws: list[Draw]
) -> tuple[Tensor, list[_Example]]:
    """All the pixels go in one tensor, however large the batch: see `Loader`."""
    prepared = [_prepare(images[place], preparation, flip) for place, preparation, flip in draws]
    examples = [
        _Example(draw.place, pixels.shape, boxes)
        for draw, (pixels, boxes) in zip(draws, prepared, strict=True)
    ]
    return torch.from_numpy(np.concatenate([one.pixels.ravel() for one in prepared])), examples


def _prepare(image: LabelledImage, preparation: Preparation, flip: bool) -> Prepared:
    decoded = load_image(image.path, image.size, preparation.use_exif)
    boxes = image.boxes
    if preparation.like_authors:  # They read COCO's boxes as x2 = x + width - 1.
        boxes = np.hstack([boxes[:, :2], np.maximum(boxes[:, 2:] - 1, boxes[:, :2].clip(0.01))])
    return preparation(decoded, boxes, image.size, flip)


def _ignore_termination(_: int) -> None:
    # A cluster signals every process; the trainer needs its workers until it has saved.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)


def evaluation_loader(dataset: Dataset, cfg: CfgNode) -> Batches:
    """This process's share of the images, singly: padding to a batch would change features."""
    preparation = Preparation.from_config(cfg)
    share = range(comm.get_rank(), len(dataset.images), comm.get_world_size())
    return Batches(dataset, [[Draw(index, preparation)] for index in share], cfg)


def training_loader(dataset: Dataset, cfg: CfgNode, first_step: int = 0) -> Batches:
    """This process's share of each global batch, from `first_step` on."""
    batches = islice(enumerate(_global_batches(dataset, cfg)), first_step, None)
    share = slice(comm.get_rank(), None, comm.get_world_size())
    return Batches(dataset, (_augment(*numbered, cfg)[share] for numbered in batches), cfg)


def _global_batches(dataset: Dataset, cfg: CfgNode) -> Iterator[list[int]]:
    usable = [
        len(one.boxes) or not cfg.DATALOADER.FILTER_EMPTY_ANNOTATIONS for one in dataset.images
    ]
    repeats = _repeat_factors(dataset, cfg) * np.array(usable, bool)
    # Images of one orientation share a batch, which saves padding.
    upright = [
        bool(cfg.DATALOADER.ASPECT_RATIO_GROUPING and one.size and one.size[0] < one.size[1])
        for one in dataset.images
    ]
    waiting: tuple[list[int], list[int]] = [], []
    for epoch in count():
        random = np.random.default_rng([cfg.SEED, 0, epoch])
        copies = (repeats + random.random(len(repeats))).astype(int)
        for index in random.permutation(np.repeat(np.arange(len(copies)), copies)).tolist():
            batch = waiting[upright[index]]
            batch.append(index)
            if len(batch) == cfg.SOLVER.IMS_PER_BATCH:
                yield batch.copy()
                batch.clear()


def _repeat_factors(dataset: Dataset, cfg: CfgNode) -> np.ndarray:
    if cfg.DATALOADER.SAMPLER_TRAIN == "TrainingSampler":
        return np.ones(len(dataset.images))
    entries = [
        {"annotations": [{"category_id": number} for number in image.classes.tolist()]}
        for image in dataset.images
    ]
    return RepeatFactorTrainingSampler.repeat_factors_from_category_frequency(
        entries, cfg.DATALOADER.REPEAT_THRESHOLD
    ).numpy()


def _augment(step: int, indices: list[int], cfg: CfgNode) -> list[Draw]:
    random = np.random.default_rng([cfg.SEED, 1, step])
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
    return [Draw(index, preparation, flips and random.random() < 0.5) for index in indices]
