"""Where the heads' regions come from: the pixels at every step, or a cache that was pooled once."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.modeling import GeneralizedRCNN
from detectron2.structures import Instances
from torch import Tensor, nn

from ..common.devices import sent
from ..common.sequences import batched, map_ahead
from ..data.datasets import Dataset, LabelledImage
from ..data.loading import Batches, ModelInput, evaluation_loader, labelled_input, training_loader
from ..data.sampling import own_share, steps
from ..data.workers import Loader
from ..extraction import FeatureExtractor
from ..modeling import Labels, family_of
from ..modeling.proposals import GroundTruthBoxes
from ..modeling.regions import predicted_instances
from .passes import dataset_features
from .pooled import PooledRegions
from .resolving import training_precision

_IMAGES_AT_ONCE = 64
_BATCHES_AHEAD = 2  # A large cache is read from the disk, which no step should wait for.


class Feed:
    """From pixels. `model` takes the batches, as `GeneralizedRCNN` does."""

    def __init__(self, network: GeneralizedRCNN, cfg: CfgNode) -> None:
        self.network, self.cfg = network, cfg
        self.model: nn.Module = network

    def prepare(self, training: Dataset | None, validation: Sequence[Dataset]) -> None:
        """Every process must call this before the rest."""

    def training_batches(self, dataset: Dataset, first_step: int) -> Iterator[list[ModelInput]]:
        network, family = self.network, family_of(self.cfg)
        has_rpn = not isinstance(network.proposal_generator, GroundTruthBoxes | None)
        for batch in training_loader(dataset, self.cfg, first_step):
            family.expect(network.backbone, [one["instances"].image_size for one in batch])
            for one in batch if network.device.type == "cuda" and not has_rpn else ():
                one["image"] = sent(one["image"], network.device)
                one |= {
                    name: _HostBoxes(one[name].image_size, **one[name].get_fields())
                    for name in ("instances", "proposals")
                }
            yield batch

    def evaluation_batches(self, dataset: Dataset) -> Batches | Loader[list[ModelInput]]:
        """This process's share of the images, as at test time."""
        return evaluation_loader(dataset, self.cfg)

    def features(self, dataset: Dataset) -> Iterator[tuple[int, np.ndarray]]:
        """This process's share of the images with boxes: their positions and features (n, d)."""
        extractor = FeatureExtractor.of_copy(self.network, self.cfg, training_precision(self.cfg))
        return dataset_features(extractor, dataset)


class _HostBoxes(Instances):
    """The pooler reads boxes on the host, so sending them to a GPU would cost two waits."""

    def to(self, device: torch.device) -> Instances:
        fields = self.get_fields().items()
        moved = {
            name: sent(one, device) if isinstance(one, Tensor) else one for name, one in fields
        }
        return Instances(self.image_size, **moved)


class CachedFeed(Feed):
    def __init__(self, network: GeneralizedRCNN, cfg: CfgNode) -> None:
        super().__init__(network, cfg)
        self.regions = PooledRegions(network, cfg)
        self.model = _HeadsAlone(network)

    def prepare(self, training: Dataset | None, validation: Sequence[Dataset]) -> None:
        self.regions.fill(training, validation)

    def training_batches(self, dataset: Dataset, first_step: int) -> Iterator[list[ModelInput]]:
        def batch(step: tuple[np.random.Generator, list[int]]) -> list[ModelInput]:
            random, places = step
            views = random.integers(self.cfg.INPUT.VIEWS, size=len(places)).tolist()
            own = list(zip(places, views, strict=True))[own_share()]
            return [self._training_input(dataset.images[at], at, view) for at, view in own]

        drawn = steps(dataset, self.cfg, first_step)
        return map_ahead(batch, drawn, _BATCHES_AHEAD, ThreadPoolExecutor(1))

    def _training_input(self, image: LabelledImage, place: int, view: int) -> ModelInput:
        return {
            "pooled": self.regions.read(image, view),
            "instances": Instances((0, 0), gt_classes=torch.from_numpy(image.classes)),
            "image_id": place,
            "file_name": image.path,
        }

    def evaluation_batches(self, dataset: Dataset) -> Batches | Loader[list[ModelInput]]:
        def one(place: int) -> ModelInput:
            image = dataset.images[place]
            labelled = labelled_input(image, place, image.boxes, image.frame[::-1])
            return labelled | {"pooled": self.regions.read(image)}

        batches = list(batched(range(len(dataset.images))[own_share()], _IMAGES_AT_ONCE))
        return Loader(lambda places: list(map(one, places)), batches)

    def features(self, dataset: Dataset) -> Iterator[tuple[int, np.ndarray]]:
        places = [place for place, image in enumerate(dataset.images) if len(image.boxes)]
        for own in batched(places[own_share()], _IMAGES_AT_ONCE):
            images = [dataset.images[place] for place in own]
            ends = np.cumsum([len(image.boxes) for image in images])
            yield from zip(own, np.split(self.features_of(images), ends[:-1]), strict=True)

    @torch.no_grad()
    def features_of(self, images: Sequence[LabelledImage], with_crowds: bool = False) -> np.ndarray:
        """float32 (R, d), as at test time."""
        heads, was_training = self.network.roi_heads, self.network.roi_heads.training
        parts = [self.regions.read(image, 0, with_crowds) for image in images]
        features = heads.eval().region_features(_joined(parts, self.network.device))
        heads.train(was_training)
        return features.cpu().numpy()


def feed_for(network: GeneralizedRCNN, cfg: CfgNode) -> Feed:
    return (CachedFeed if family_of(cfg).is_frozen(cfg) else Feed)(network, cfg)


def _joined(pooled: list[np.ndarray], device: torch.device) -> Tensor:
    return sent(torch.from_numpy(np.concatenate(pooled)), device).float()


class _HeadsAlone(nn.Module):
    """`GeneralizedRCNN` for inputs that hold their `pooled` regions in place of an `image`."""

    def __init__(self, network: GeneralizedRCNN) -> None:
        super().__init__()
        self.roi_heads = network.roi_heads

    def forward(self, inputs: list[ModelInput]) -> dict[str, Tensor] | list[dict[str, Instances]]:
        device = self.roi_heads.self_predictor.weight.device
        pooled = _joined([one["pooled"] for one in inputs], device)
        if self.training:
            return self.roi_heads.losses(
                pooled, Labels.of([one["instances"] for one in inputs]).to(pooled.device)
            )
        predicted = predicted_instances(
            self.roi_heads.predict(pooled), [one["proposals"] for one in inputs]
        )
        return [{"instances": instances} for instances in predicted]
