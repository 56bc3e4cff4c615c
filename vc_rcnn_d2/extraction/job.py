"""One shard of an extraction, from the user's files to the store."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np
import torch

from ..common.devices import default_device
from ..common.errors import InputError
from ..data.images import image_size, load_image
from ..data.matching import ImageFolders
from ..data.preparation import Preparation
from ..kernels.precision import resolve_precision
from ..stores import FORMATS, Failure, Joined, Store, open_stores
from ..stores.conventions import check_box_format
from ..stores.layout import FileFormat
from ..stores.writing.job import Job, Outcome
from ..stores.writing.output import Output
from ..stores.writing.shard import WHOLE, Shard
from ..weights import load_trained
from . import detectors
from .calibration import calibrate_job
from .extractor import PRECISIONS, FeatureExtractor
from .pictures import DetectedBoxes, GridBoxes, ImageList
from .pipeline import extract_records


@dataclass
class Extraction:
    """The options of `vc-rcnn extract`."""

    weights: str
    images: Sequence[Path]
    output: Path
    boxes: Sequence[Path] = ()
    format: str = "npy"
    precision: str = "auto"
    join: Sequence[Path] | None = None  # Empty: the base features are in the box source.
    config_file: Path | None = None
    grid: Sequence[int] = ()
    detector: str = detectors.DEFAULT_DETECTOR  # Where there are neither boxes nor a grid
    detector_config: Path | None = None
    selection: detectors.Selection = field(default_factory=detectors.Selection)
    workers: int | None = None
    box_format: str | None = None
    pair_by: str | None = None
    paths: Mapping[str, str] | None = None  # Each key's picture, if already found in `images`
    pooled: Callable[[str], np.ndarray] | None = None  # Gives a key's features without the trunk

    @property
    def detected_boxes(self) -> Path:
        is_file = isinstance(FORMATS[self.format], FileFormat)
        return Path(f"{self.output.with_suffix('') if is_file else self.output}_boxes")

    def run(self, shard: Shard = WHOLE, device: str | None = None) -> Outcome:
        where, layout = torch.device(device or default_device()), FORMATS[self.format]
        precision = resolve_precision(self.precision, where, PRECISIONS)
        trained = load_trained(self.weights, self.config_file)
        source, paths = self._source(shard, where, Preparation.from_config(trained.cfg).use_exif)
        layout.check_source(source, supplied=["size"])

        settings = {
            "weights_sha256": trained.fingerprint(),
            "precision": precision,
            "joined": self.join is not None,
            "base_model": source.model,
        }
        with closing(Output(self.output, layout, shard)) as output:
            adopting = ("precision",) if self.precision == "auto" else ()
            precision = output.agree_on(settings, adopting, trained.old_fingerprint)["precision"]
            job = Job(output, source, paths)
            if trained.description is not None:
                output.note_training_images(trained.description.trained_on)
            if self.pooled is not None:
                job.save_each(self.pooled, "writing")
            elif job.pending:
                extractor = FeatureExtractor(trained.model, trained.cfg, precision, str(where))
                if extractor.precision != precision:
                    raise InputError(
                        f"{self.output} is in {precision}, which this machine cannot run. "
                        "Resume it on one that can."
                    )
                if precision == "int8":
                    calibrate_job(extractor, output, source, paths)
                fill(job, extractor, paths, self.workers)
            return job.finish()

    def _source(
        self, shard: Shard, device: torch.device, use_exif: bool
    ) -> tuple[Store, Mapping[str, str]]:
        folders = ImageFolders(self.images)
        if not self.boxes:
            images = ImageList(folders)
            if self.grid:
                return GridBoxes(images, self.grid, use_exif), images.paths
            failures = self._detect(images, shard, device, use_exif)
            return DetectedBoxes(images, self.detected_boxes, failures), images.paths

        boxes = open_stores(self.boxes, self.box_format)
        base = [] if self.join is None else [boxes]
        if self.join:
            base = [open_stores(self.join, keyed_by=self.pair_by)]
        source = Joined(boxes, base)
        if (first := boxes.first()) and first.boxes is None:
            raise InputError(
                f"{boxes.path} holds features but no boxes. Give its boxes as --boxes."
            )
        for store in base:
            if (first := store.first()) and first.features is None:
                raise InputError(f"{store.path} holds no features to join. Give --join STORE.")
        paths = self.paths or folders.match(boxes.names, boxes.path)
        check_box_format(boxes, lambda key: image_size(paths[key], use_exif=use_exif))
        return source, paths

    def _detect(
        self, images: ImageList, shard: Shard, device: torch.device, use_exif: bool
    ) -> dict[str, str]:
        detector = detectors.load_detector(self.detector, self.detector_config, device)

        def boxes_of(key: str) -> np.ndarray:
            return self.selection(detector(load_image(images.paths[key], use_exif=use_exif)))

        settings = {"detector_sha256": detectors.fingerprint(detector), "exif": use_exif}
        with closing(Output(self.detected_boxes, FORMATS["npy"], shard)) as output:
            output.agree_on(settings | asdict(self.selection))
            job = Job(output, images, images.paths)
            job.save_each(boxes_of, "detecting")
            return job.finish().failures


def fill(
    job: Job, extractor: FeatureExtractor, paths: Mapping[str, str], workers: int | None = None
) -> None:
    outcomes = extract_records(extractor, job.source, paths, job.pending, workers)
    for outcome in job.with_progress(outcomes, f"extracting in {extractor.precision}"):
        if isinstance(outcome, Failure):
            job.fail(*outcome)
        else:
            job.save(*outcome)
