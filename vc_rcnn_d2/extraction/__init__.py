"""Features for given boxes: for one image, or as a job over very many."""

from .extractor import FeatureExtractor

__all__ = ["FeatureExtractor"]
