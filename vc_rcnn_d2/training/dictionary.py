"""The dictionary of a finished model or a detector, as against that of a run's own warm-up."""

from ..common.devices import default_device
from ..confounders.class_means import class_means
from ..data.datasets import Dataset
from ..dictionary import Dictionary
from ..extraction import FeatureExtractor
from ..modeling import family_of
from ..weights import TrainedModel
from .feeds import CachedFeed
from .passes import dataset_features


def compute_dictionary(trained: TrainedModel, dataset: Dataset, precision: str) -> Dictionary:
    if family_of(trained.cfg).is_frozen(trained.cfg) and precision != "fp16":
        cfg = trained.cfg.clone()
        cfg.MODEL.DEVICE, cfg.SOLVER.PRECISION = default_device(), precision
        feed = CachedFeed(trained.model.to(cfg.MODEL.DEVICE), cfg)
        feed.prepare(None, [dataset])
        features = feed.features(dataset)
    else:
        features = dataset_features(
            FeatureExtractor(trained.model, trained.cfg, precision), dataset
        )
    classes = [image.classes for image in dataset.images]
    return class_means(features, classes, dataset.class_names, trained.model.roi_heads.feature_dim)
