"""The dictionary pass: each class's mean feature over the training boxes."""

import logging
from collections.abc import Iterator

import numpy as np
import torch
from detectron2.utils import comm
from tqdm import tqdm

from ..data.datasets import Dataset, DatasetStore
from ..dictionary import Dictionary
from ..distributed import sum_over_processes
from ..errors import InputError, listing
from ..extraction import FeatureExtractor
from ..extraction.pipeline import extract_records
from ..stores.record import Failure

logger = logging.getLogger(__name__)


def dataset_features(
    extractor: FeatureExtractor, dataset: Dataset, purpose: str
) -> Iterator[tuple[int, np.ndarray]]:
    """This process's share of the images that have boxes, as their positions and features."""
    store = DatasetStore(dataset)
    keys = [key for key, image in store.images.items() if len(image.boxes)]
    keys = keys[comm.get_rank() :: comm.get_world_size()]
    outcomes = extract_records(extractor, store, store.paths, keys)
    hidden = None if comm.is_main_process() else True
    for outcome in tqdm(outcomes, purpose, len(keys), unit="image", disable=hidden):
        if isinstance(outcome, Failure):
            image = store.images[outcome.key]
            raise InputError(f"{dataset.name}, image {image.key}: {outcome.cause}")
        yield int(outcome.record.key), outcome.features


def compute_dictionary(extractor: FeatureExtractor, dataset: Dataset) -> Dictionary:
    """Every process must call this, and all get the same result."""
    sums = np.zeros((len(dataset.class_names), extractor.feature_dim))
    for place, features in dataset_features(extractor, dataset, "dictionary"):
        for number, feature in zip(dataset.images[place].classes, features, strict=True):
            sums[number] += feature
    sums = sum_over_processes(torch.from_numpy(sums).to(extractor.device)).cpu().numpy()

    counts = dataset.class_counts()
    if absent := [name for name, n in zip(dataset.class_names, counts, strict=True) if n == 0]:
        logger.warning(
            f"{len(absent)} class(es) have no boxes, so their entries and priors are zero:"
            f"{listing(absent)}"
        )
    entries = sums / counts.clip(min=1)[:, None]
    return Dictionary(entries.astype(np.float32), counts / counts.sum(), dataset.class_names)
