"""Which images make up each training step: a function of the seed and the step alone."""

from collections.abc import Iterator
from itertools import count, islice

import numpy as np
from detectron2.config import CfgNode
from detectron2.data.samplers import RepeatFactorTrainingSampler
from detectron2.utils import comm

from .datasets import Dataset


def steps(
    dataset: Dataset, cfg: CfgNode, first: int
) -> Iterator[tuple[np.random.Generator, list[int]]]:
    """From step `first` on: a generator for its augmentation, and the global batch's positions."""
    for step, places in islice(enumerate(_global_batches(dataset, cfg)), first, None):
        yield np.random.default_rng([cfg.SEED, 1, step]), places


def own_share() -> slice:
    """This process's part of a list that every process has."""
    return slice(comm.get_rank(), None, comm.get_world_size())


def images_per_epoch(dataset: Dataset, cfg: CfgNode) -> float:
    return float(_repeats(dataset, cfg).sum())


def _repeats(dataset: Dataset, cfg: CfgNode) -> np.ndarray:
    keeps_empty = not cfg.DATALOADER.FILTER_EMPTY_ANNOTATIONS
    usable = [len(image.boxes) > 0 or keeps_empty for image in dataset.images]
    return _repeat_factors(dataset, cfg) * np.array(usable)


def _global_batches(dataset: Dataset, cfg: CfgNode) -> Iterator[list[int]]:
    repeats = _repeats(dataset, cfg)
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
