"""Feature stores of a finished run, from its cache of pooled regions where it has one."""

from dataclasses import replace
from pathlib import Path

import torch
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import build_box_head

from vc_rcnn_d2 import FeatureExtractor
from vc_rcnn_d2.data.datasets import Dataset
from vc_rcnn_d2.modeling import MeanOfBins, family_of
from vc_rcnn_d2.stores import Record, Store
from vc_rcnn_d2.training.feeds import CachedFeed
from vc_rcnn_d2.training.passes import features_of
from vc_rcnn_d2.weights import load_trained


class InMemory(Store):
    def __init__(self, name: str, features: dict) -> None:
        super().__init__(Path(name))
        self.features, self.names = features, dict.fromkeys(features)

    def load(self, key: str, with_features: bool) -> Record:
        return Record(key, features=self.features[key])


def cached_store(cfg: CfgNode, dataset: Dataset, head: str = "trained") -> Store:
    """A finished run's features; or those of its head left "untrained"; or the bare "trunk"."""
    weights = Path(cfg.OUTPUT_DIR, "model_final.pth")
    if not family_of(cfg).is_frozen(cfg):
        assert head == "trained", "only a frozen trunk has that row"
        return _extracted(weights, dataset)
    feed = CachedFeed(load_trained(weights).model.to(cfg.MODEL.DEVICE), cfg)
    feed.prepare(None, [dataset])
    shape = ShapeSpec(*feed.regions.shape)
    if head != "trained":
        torch.manual_seed(cfg.SEED)
        other = MeanOfBins(cfg, shape) if head == "trunk" else build_box_head(cfg, shape)
        feed.network.roi_heads.box_head = other.to(cfg.MODEL.DEVICE)
    return InMemory(
        head, {one.key: feed.features_of([one], with_crowds=True) for one in dataset.images}
    )


def _extracted(weights: Path, dataset: Dataset) -> Store:
    with_crowds = [replace(one, boxes=one.all_boxes) for one in dataset.images]
    found = features_of(FeatureExtractor.from_checkpoint(weights), with_crowds)
    return InMemory("trained", {dataset.images[place].key: rows for place, rows in found})
