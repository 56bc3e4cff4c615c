"""The one object that users need: an image and its boxes in, a feature for each box out."""

import copy
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.modeling import GeneralizedRCNN
from detectron2.structures import Boxes
from numpy.typing import ArrayLike
from torch import Tensor, nn

from ..common.choices import PRECISIONS
from ..common.devices import available_device, reuse_freed_memory, sent
from ..common.errors import InputError, reading
from ..common.files import StrPath
from ..confounders.tables import Tables
from ..data.images import ImageLike, Size, load_image
from ..data.preparation import Preparation, Prepared
from ..kernels.int8 import FULL, weight_levels
from ..kernels.precision import (
    DTYPES,
    computing_in,
    native_precision,
    pixel_dtype,
    resolve_precision,
)
from ..modeling import family_of
from ..modeling.backbones.family import Statistics
from ..stores.record import as_boxes
from ..weights import SHIPPED, TrainedModel, load_trained
from .batch import Batch, Batching
from .lanes import lane_count, side_by_side
from .prediction import Prediction

BoxesLike: TypeAlias = ArrayLike | Tensor | Boxes  # (N, 4): x1, y1, x2, y2 in pixels
_LEAST_AGREEMENT = 0.99


class FeatureExtractor:
    """Region features from a trained model.

    >>> extractor = FeatureExtractor.pretrained()  # Or from_checkpoint("model_final.pth")
    >>> extractor("photo.jpg", [[10, 20, 200, 180]]).shape
    (1, 1024)
    """

    def __init__(
        self,
        model: GeneralizedRCNN,
        cfg: CfgNode,
        precision: str = "auto",
        device: str | None = None,
    ) -> None:
        """Takes `model` over and converts it for inference; `of_copy` leaves it as it is."""
        self.device = available_device(device)
        self.precision = resolve_precision(precision, self.device, PRECISIONS)
        self.class_names: list[str] = []
        self.tables: Tables | None = None
        self.agreement: tuple[float, float] | None = None  # int8's mean and lowest cosine
        self.dtype = DTYPES.get(self.precision, DTYPES[native_precision(self.device)])
        self.preparation = Preparation.from_config(cfg)
        with torch.inference_mode(False):
            self.model = model
            family_of(cfg).for_extraction(self.model.backbone)
            self.model.eval().requires_grad_(False).to(self.device)
            for layer in [*self.model.backbone.modules(), *self.model.roi_heads.box_head.modules()]:
                if isinstance(layer, nn.Linear):  # Autocast would convert it at every call.
                    layer.to(self.dtype)
        if self.precision == "int8":
            self._quantiser = family_of(cfg).quantiser(self.model.backbone)
        self._has_lanes = self.device.type == "cpu" and family_of(cfg).shares_cores_badly(
            cfg, self.precision
        )
        self.feature_dim: int = self.model.roi_heads.feature_dim
        self.batching = Batching.on(
            self.device, self.model.backbone.size_divisibility, self._has_lanes
        )
        if self.device.type == "cpu":
            reuse_freed_memory()

    @classmethod
    def from_checkpoint(
        cls,
        path: StrPath,
        precision: str = "auto",
        *,
        device: str | None = None,
        config_file: StrPath | None = None,
    ) -> "FeatureExtractor":
        """Open our checkpoint, the authors', an exported folder or a Hugging Face name.

        Args:
            precision: "fp32", "bf16", "fp16", "int8", or "auto" for bf16 where it is native.
            device: by default CUDA where there is one, and otherwise the CPU.
            config_file: for the box features of a Detectron2 detector, its config.
        """
        trained = load_trained(path, config_file)
        return cls.of_trained(trained, precision, device)

    @classmethod
    def pretrained(
        cls, precision: str = "auto", *, device: str | None = None
    ) -> "FeatureExtractor":
        """The shipped model, with the options of `from_checkpoint`. Its trunk is fetched once."""
        return cls.from_checkpoint(SHIPPED, precision, device=device)

    @classmethod
    def of_trained(
        cls, trained: TrainedModel, precision: str = "auto", device: str | None = None
    ) -> "FeatureExtractor":
        """`from_checkpoint` for a model that is loaded already. It takes the model over."""
        extractor = cls(trained.model, trained.cfg, precision, device)
        extractor.class_names = trained.description.class_names if trained.description else []
        extractor.tables = trained.tables
        return extractor

    @classmethod
    def of_copy(cls, model: GeneralizedRCNN, cfg: CfgNode, precision: str) -> "FeatureExtractor":
        """An extractor with the present weights of a model that goes on training."""
        return cls(copy.deepcopy(model), cfg, precision, str(model.device))

    def __call__(self, image: ImageLike, boxes: BoxesLike) -> np.ndarray:
        """float32 (N, 1024), row i for box i.

        Args:
            image: a path, a PIL image, or RGB uint8 of shape (height, width, 3).
            boxes: (N, 4) as x1, y1, x2, y2 in that image's pixels.
        """
        return self.extract_many([image], [boxes])[0]

    def extract_many(
        self, images: Sequence[ImageLike], boxes: Sequence[BoxesLike]
    ) -> list[np.ndarray]:
        """What calling on each image would give, but batched."""
        if len(images) != len(boxes):
            raise InputError(f"There are {len(images)} images and {len(boxes)} sets of boxes.")
        return self.extract_prepared(list(map(self.prepare, images, boxes)))

    @torch.no_grad()
    def predict(self, image: ImageLike, boxes: BoxesLike) -> Prediction:
        """What each box is, what is usually seen with it, and what remains of that when adjusted.

        The arguments are those of calling the extractor.
        """
        if not self.class_names:
            raise InputError(
                "These weights give features only. Predictions need a trained VC R-CNN."
            )
        logits = self.model.roi_heads.self_predictor(
            torch.from_numpy(self(image, boxes)).to(self.device)
        )
        return Prediction(self.class_names, logits.float().softmax(1).cpu().numpy(), self.tables)

    def calibrate(self, images: Sequence[ImageLike], boxes: Sequence[BoxesLike]) -> Statistics:
        """Set int8 up from a few dozen typical images; keep the result for `use_calibration`.

        A third of the images are held out to measure `agreement`. If that is poor, this raises.
        """
        return self.calibrate_prepared(list(map(self.prepare, images, boxes)))

    def calibrate_prepared(self, images: Sequence[Prepared]) -> Statistics:
        """`calibrate` for what `prepare` gave."""
        images = [image for image in images if len(image.boxes)]
        if self.precision != "int8" or self.agreement is not None or len(images) < 2:
            raise InputError("Calibrate once, in int8, on at least two images that have boxes.")
        held_out, shown = images[::3], [image for at, image in enumerate(images) if at % 3]
        expected = np.concatenate(self._rows(held_out))
        with torch.no_grad(), computing_in(self.dtype, self.device):
            batches = (self._normalised(batch) for _, batch in self.batching.batches(shown))
            statistics = self._quantiser.measure(batches)
        statistics["levels"] = torch.tensor(weight_levels())
        try:
            self._quantiser.use(statistics, weight_levels())
            found = np.concatenate(self._rows(held_out))
        finally:
            self._quantiser.use(None)
        cosines = torch.cosine_similarity(torch.from_numpy(expected), torch.from_numpy(found))
        statistics["agreement"] = torch.stack([cosines.mean(), cosines.min()])
        self.use_calibration(statistics)
        return statistics

    def use_calibration(self, statistics: Statistics) -> None:
        """Set int8 up from what `calibrate` returned, here or on another machine."""
        if self.precision != "int8":
            raise InputError(f"A calibration is for int8, and this extractor is {self.precision}.")
        mean, worst = statistics["agreement"].tolist()
        if not mean >= _LEAST_AGREEMENT:
            raise InputError(
                f"int8 agrees poorly with floating point on these images: mean cosine {mean:.4f}, "
                f"below {_LEAST_AGREEMENT}. Use the precision auto."
            )
        if (levels := int(statistics.get("levels", FULL))) > weight_levels():
            raise InputError(
                "This int8 calibration is for a processor with VNNI, which this machine cannot "
                "run. Go on with one that can, or start anew."
            )
        self._quantiser.use(statistics, levels)
        self.agreement = mean, worst

    def extract_prepared(self, prepared: Sequence[Prepared]) -> list[np.ndarray]:
        """`extract_many` for what `prepare` gave, perhaps in other processes."""
        if self.precision == "int8" and self.agreement is None:
            raise InputError(
                "int8 needs a calibration: first call `calibrate` with typical images."
            )
        return self._rows(prepared)

    def _rows(self, prepared: Sequence[Prepared]) -> list[np.ndarray]:
        results: dict[int, np.ndarray] = {}
        batches = list(self.batching.batches(prepared))
        found = side_by_side(
            lambda one: self.forward(one[1]).cpu(), batches, self.lane_count(len(batches))
        )
        for (places, batch), rows in zip(batches, found, strict=True):
            results |= dict(
                zip(places, map(self.checked, self.split_rows(rows, batch)), strict=True)
            )
        return [results[place] for place in range(len(prepared))]

    def lane_count(self, batches: int) -> int:
        """How many of so many batches are best run side by side."""
        return lane_count(batches) if self._has_lanes else 1

    def prepare(self, image: ImageLike, boxes: BoxesLike, frame: Size | None = None) -> Prepared:
        """Decode and resize. `frame` is the width and height that `boxes` were measured in."""
        with reading("The boxes", "Give x1, y1, x2, y2 for each.", TypeError):
            boxes = boxes.tensor if isinstance(boxes, Boxes) else boxes
            corners = as_boxes(
                boxes.detach().float().cpu().numpy() if isinstance(boxes, Tensor) else boxes
            )
        return self.preparation(load_image(image, frame, self.preparation.use_exif), corners, frame)

    @torch.no_grad()
    def forward(self, batch: Batch) -> Tensor:
        """The rows of all the batch's boxes, on the device, which may still be computing them."""
        if not any(map(len, batch.boxes)):
            return torch.empty(0, self.feature_dim, device=self.device)
        try:
            with computing_in(self.dtype, self.device):
                heads, levels = self.model.roi_heads, self.model.backbone(self._normalised(batch))
                boxes = [Boxes(torch.from_numpy(one)) for one in batch.boxes]
                return heads.region_features(heads.pool(levels, boxes))
        except torch.OutOfMemoryError:
            if len(batch.sizes) == 1:
                raise
        levels = None  # Only here, past the handler, can the failed attempt's memory be freed.
        return torch.cat([self.forward(half) for half in batch.halves()])

    def _normalised(self, batch: Batch) -> Tensor:
        """`GeneralizedRCNN.preprocess_image` in one pass: (B, 3, H, W), channels last."""
        pixels = sent(batch.pixels, self.device)
        # Whole rows at a time: broadcasting over three channels would not be vectorised.
        scale = (1 / self.model.pixel_std.view(3)).repeat(pixels.shape[2])
        shift = -self.model.pixel_mean.view(3).repeat(pixels.shape[2]) * scale
        images = torch.empty_like(pixels, dtype=pixel_dtype(self.dtype))
        torch.addcmul(shift, pixels.flatten(2), scale, out=images.flatten(2))
        for image, (width, height) in zip(images, batch.sizes, strict=True):
            image[height:].zero_()
            image[:, width:].zero_()
        return images.permute(0, 3, 1, 2)

    @staticmethod
    def split_rows(rows: Tensor, batch: Batch) -> list[np.ndarray]:
        """What `forward` gave, once it is on the CPU, as (N, D) for each image."""
        return [part.numpy().copy() for part in rows.split([len(one) for one in batch.boxes])]

    def checked(self, features: np.ndarray) -> np.ndarray:
        """The same rows, unless one is not finite."""
        if not np.isfinite(features).all():
            raise InputError(
                f"The features are not finite in {self.precision}. Use bf16 or fp32; if they fail "
                "too, the weights come from a run that diverged."
            )
        return features
