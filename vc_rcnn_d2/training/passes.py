"""One pass over a dataset's boxes, for the dictionary and the like."""

from collections.abc import Iterator

import numpy as np
from detectron2.utils import comm
from tqdm import tqdm

from ..common.errors import InputError
from ..confounders.class_means import class_means
from ..data.datasets import Dataset, DatasetStore
from ..dictionary import Dictionary
from ..extraction import FeatureExtractor
from ..extraction.pipeline import extract_records
from ..stores import Failure


def dataset_features(
    extractor: FeatureExtractor, dataset: Dataset
) -> Iterator[tuple[int, np.ndarray]]:
    """This process's share of the images that have boxes, as their positions and features."""
    store = DatasetStore(dataset)
    keys = [key for key, image in store.images.items() if len(image.boxes)]
    keys = keys[comm.get_rank() :: comm.get_world_size()]
    outcomes = extract_records(extractor, store, store.paths, keys)
    hidden = None if comm.is_main_process() else True
    for outcome in tqdm(outcomes, "features", len(keys), unit="image", disable=hidden):
        if isinstance(outcome, Failure):
            image = store.images[outcome.key]
            raise InputError(f"{dataset.name}, image {image.key}: {outcome.cause}")
        yield int(outcome.record.key), outcome.features


def compute_dictionary(extractor: FeatureExtractor, dataset: Dataset) -> Dictionary:
    features, classes = (
        dataset_features(extractor, dataset),
        [one.classes for one in dataset.images],
    )
    return class_means(features, classes, dataset.class_names, extractor.feature_dim)
