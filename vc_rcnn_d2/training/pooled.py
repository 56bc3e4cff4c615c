"""Pooling once: with a frozen trunk, each view of each region is pooled into a cache."""

import copy
import logging
import math
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import astuple, replace
from pathlib import Path

import numpy as np
from detectron2.config import CfgNode
from detectron2.modeling import GeneralizedRCNN
from detectron2.utils import comm
from torch import nn

from ..common.errors import InputError
from ..common.files import user_cache
from ..common.sequences import batched, with_progress
from ..data.datasets import Dataset, LabelledImage
from ..data.preparation import Preparation
from ..data.sampling import own_share
from ..extraction import FeatureExtractor
from ..stores.provenance import Provenance
from ..stores.rows import DTYPE, RowCache
from ..weights.fingerprints import feature_settings, fingerprint
from .passes import features_of
from .resolving import training_precision

logger = logging.getLogger(__name__)

_IMAGES_PER_SHARD = 64  # The most that a kill can cost
_AFTER_POOLING = ("MODEL.REGION_HEAD.", "MODEL.ROI_BOX_HEAD.NAME", "MODEL.ROI_BOX_HEAD.FC_DIM")


class PooledRegions:
    """View 0 of an image is as at test time. No view depends on the seed or the objective.

    Crowds are pooled too, so that whole feature stores can be written from the cache.
    """

    def __init__(self, network: GeneralizedRCNN, cfg: CfgNode) -> None:
        self._network, self._cfg = network, cfg
        heads = network.roi_heads
        channels = network.backbone.output_shape()[heads.in_features[0]].channels
        self.shape = (channels, *heads.box_pooler.output_size)
        trunk = [pair for pair in feature_settings(cfg) if not pair[0].startswith(_AFTER_POOLING)]
        root = Path(cfg.DATALOADER.REGION_CACHE or user_cache() / "regions").expanduser()
        self.cache = RowCache(root / fingerprint([trunk, training_precision(cfg)], {})[:16])
        self._preparations = [_preparation(cfg, view) for view in range(cfg.INPUT.VIEWS)]
        self._digests: dict[tuple[int, int], tuple[str, LabelledImage]] = {}
        self._jitters = [0.0, *[cfg.INPUT.BOX_JITTER] * (cfg.INPUT.VIEWS - 1)]
        self._views = [
            repr((astuple(one), jitter))
            for one, jitter in zip(self._preparations, self._jitters, strict=True)
        ]

    def read(self, image: LabelledImage, view: int = 0, with_crowds: bool = False) -> np.ndarray:
        """float16 (n, C, K, K). Several threads may call this."""
        if not len(image.all_boxes):
            return np.zeros((0, *self.shape), DTYPE)
        rows = self.cache.read(self.digest(image, view)).reshape(-1, *self.shape)
        return rows if with_crowds or not image.listed else rows[image.listed[1]]

    def digest(self, image: LabelledImage, view: int) -> str:
        if (key := (id(image), view)) not in self._digests:
            made_from = Provenance(image.content, image.size, image.all_boxes, self._views[view])
            self._digests[key] = made_from.digest(), image  # Holding it keeps its id its own.
        return self._digests[key][0]

    def fill(self, training: Dataset | None, validation: Sequence[Dataset]) -> None:
        """Pool what the cache lacks. Every process must call this."""
        wanted = [
            (one, view)
            for view in range(len(self._views))
            for one in (training.images if training else ())
        ]
        wanted += [(image, 0) for dataset in validation for image in dataset.images]
        wanted = [pair for pair in wanted if len(pair[0].all_boxes)]
        self._require_room(self._missing(wanted))
        # Machines that share no disk still lack the other machines' shares after the first round.
        for share in (own_share(), slice(comm.get_local_rank(), None, comm.get_local_size())):
            if missing := self._missing(wanted[share]):
                pooled = with_progress(self._pool(missing), "pooling", len(missing))
                for shard in batched(pooled, _IMAGES_PER_SHARD):
                    self.cache.add(dict(shard))
            comm.synchronize()
            self.cache.refresh()

    def _missing(self, wanted: list[tuple[LabelledImage, int]]) -> list[tuple[LabelledImage, int]]:
        return [pair for pair in wanted if self.digest(*pair) not in self.cache]

    def _require_room(self, missing: list[tuple[LabelledImage, int]]) -> None:
        folder = self.cache.folder
        regions = sum(len(image.all_boxes) for image, _ in missing)
        if not regions:
            logger.info(f"All regions are already pooled, in {folder}.")
            return
        folder.mkdir(parents=True, exist_ok=True)
        needed, free = (
            regions * math.prod(self.shape) * DTYPE.itemsize,
            shutil.disk_usage(folder).free,
        )
        need = f"Pooling {regions:,} regions once needs {math.ceil(needed / 1e6):,} MB in {folder}"
        if needed > free:
            raise InputError(
                f"{need}, which has {free / 1e6:,.0f} MB free. Set DATALOADER.REGION_CACHE to "
                "another folder, or lower INPUT.VIEWS."
            )
        logger.info(f"{need}.")

    def _pool(self, missing: list[tuple[LabelledImage, int]]) -> Iterator[tuple[str, np.ndarray]]:
        network = copy.deepcopy(self._network)
        network.roi_heads.box_head = nn.Flatten()
        network.roi_heads.feature_dim = math.prod(self.shape)
        extractor = FeatureExtractor(
            network, self._cfg, training_precision(self._cfg), str(network.device)
        )
        for view, extractor.preparation in enumerate(self._preparations):
            images = [image for image, own in missing if own == view]
            moved = [
                replace(one, boxes=_jittered(one, view, self._jitters[view])) for one in images
            ]
            for place, rows in features_of(extractor, moved):
                if np.abs(rows).max() > np.finfo(DTYPE).max:
                    raise InputError(
                        f"The trunk's features of {images[place].path} are too large for the "
                        "cache's float16. Use another trunk."
                    )
                yield self.digest(images[place], view), rows


def _preparation(cfg: CfgNode, view: int) -> Preparation:
    preparation = Preparation.from_config(cfg)
    if view == 0:
        return preparation
    sizes = np.atleast_1d(cfg.INPUT.MIN_SIZE_TRAIN)
    return replace(
        preparation,
        short_side=int(sizes[(view - 1) % len(sizes)]),
        longest_side=cfg.INPUT.MAX_SIZE_TRAIN,
        flip=view % 2 == 1 and cfg.INPUT.RANDOM_FLIP == "horizontal",
    )


def _jittered(image: LabelledImage, view: int, share: float) -> np.ndarray:
    """Users' boxes come from detectors, which draw them less tightly than annotators."""
    boxes = image.all_boxes
    if not share:
        return boxes
    random = np.random.default_rng([int(image.content or "0", 16), view])
    inside = boxes.clip(0, np.tile(image.frame, 2))
    sides = np.tile(inside[:, 2:] - inside[:, :2], 2)
    return (inside + sides * random.uniform(-share, share, boxes.shape)).astype(np.float32)
