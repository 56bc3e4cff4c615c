"""One pass over a dataset's boxes, for the dictionary and the like."""

from collections.abc import Iterator, Sequence

import numpy as np
from detectron2.utils import comm
from tqdm import tqdm

from ..common.errors import InputError
from ..data.datasets import Dataset, DatasetStore, LabelledImage
from ..data.sampling import own_share
from ..data.sources import Pictures
from ..extraction import FeatureExtractor
from ..extraction.pipeline import extract_records
from ..stores import Failure


def dataset_features(
    extractor: FeatureExtractor, dataset: Dataset
) -> Iterator[tuple[int, np.ndarray]]:
    """This process's share of the images that have boxes, as their positions and features."""
    places = [place for place, image in enumerate(dataset.images) if len(image.boxes)][own_share()]
    found = features_of(extractor, [dataset.images[place] for place in places])
    hidden = None if comm.is_main_process() else True
    for at, features in tqdm(found, "features", len(places), unit="image", disable=hidden):
        yield places[at], features


def features_of(
    extractor: FeatureExtractor, images: Sequence[LabelledImage]
) -> Iterator[tuple[int, np.ndarray]]:
    """Each image's position and features, in no particular order."""
    store = DatasetStore(images)
    for outcome in extract_records(extractor, store, Pictures(store.paths), list(store.names)):
        if isinstance(outcome, Failure):
            raise InputError(f"Image {store.images[outcome.key].key}: {outcome.cause}")
        yield int(outcome.record.key), outcome.features
