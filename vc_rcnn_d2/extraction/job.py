"""One shard of an extraction, from the user's files to the store."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np
import torch

from ..common.choices import DEFAULT_DETECTOR, PRECISIONS
from ..common.devices import default_device
from ..common.errors import InputError
from ..data.matching import ImageFolders
from ..data.preparation import Preparation
from ..data.sources import Pictures
from ..kernels.precision import DTYPES, native_precision, resolve_precision
from ..stores import FORMATS, Failure, Joined, Store, open_stores
from ..stores.layout import FileFormat, Format
from ..stores.writing.job import Job, Outcome
from ..stores.writing.journal import Journal
from ..stores.writing.output import Output
from ..stores.writing.shard import WHOLE, Shard
from ..weights import load_trained
from . import detectors
from .calibration import calibrate_job
from .detections import Selection
from .extractor import FeatureExtractor
from .finding import Finder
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
    detector: str = DEFAULT_DETECTOR  # Where there are neither boxes nor a grid
    detector_config: Path | None = None
    selection: Selection = field(default_factory=Selection)
    workers: int | None = None
    box_format: str | None = None
    pair_by: str | None = None
    opened: tuple[Store, Pictures] | None = None  # In place of `boxes` and `images`, already open
    pooled: Callable[[str], np.ndarray] | None = None  # Gives a key's features without the trunk

    @property
    def detected_boxes(self) -> Path:
        is_file = isinstance(FORMATS[self.format], FileFormat)
        return Path(f"{self.output.with_suffix('') if is_file else self.output}_boxes")

    def run(self, shard: Shard = WHOLE, device: str | None = None) -> Outcome:
        where, layout = torch.device(device or default_device()), FORMATS[self.format]
        precision = resolve_precision(self.precision, where, PRECISIONS)
        trained = load_trained(self.weights, self.config_file)
        use_exif = Preparation.from_config(trained.cfg).use_exif
        finder = None
        if self.opened:
            source, pictures = self.opened
        elif self.boxes:
            source, pictures = self._open(use_exif)
        elif self.grid:
            images = ImageList(ImageFolders(self.images))
            source, pictures = GridBoxes(images, self.grid, use_exif), Pictures(images.paths)
        else:
            self._check_counts(layout)
            images = ImageList(ImageFolders(self.images))
            detector = detectors.load_detector(self.detector, self.detector_config, where)
            finder = Finder(detector, self.selection, images, use_exif)
            source, pictures = DetectedBoxes(images, self.detected_boxes), Pictures(images.paths)
        paths = pictures.paths
        layout.check_source(source, supplied=["size"])

        settings = {
            "weights_sha256": trained.fingerprint(),
            "precision": precision,
            "joined": self.join is not None,
            "base_model": source.model,
        }
        with closing(Output(self.output, layout, shard)) as output, ExitStack() as stack:
            adopting = ("precision",) if self.precision == "auto" else ()
            precision = output.agree_on(settings, adopting, trained.old_fingerprint)["precision"]
            if finder:
                floating = precision if precision in DTYPES else native_precision(where)
                finding = {"exif": use_exif, **asdict(self.selection)}
                stack.enter_context(finder.begin(self.detected_boxes, finding, floating, shard))
                stack.callback(finder.job.finish)
                # Finished rows are checked against their boxes, which may have been deleted since.
                finder.do_now({entry.key for entry in Journal(output.state)})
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
                    calibrate_job(
                        extractor, output, source, paths, finder.do_now if finder else None
                    )
                fill(job, extractor, pictures, self.workers, finder)
            return job.finish()

    def _check_counts(self, layout: Format) -> None:
        fewest, most = self.selection.fewest, self.selection.most
        if most > (layout.max_rows or most) or (layout.equal_rows and fewest < most):
            raise InputError(
                f"The format {layout.name} cannot hold {fewest} to {most} boxes for each image. "
                "Give --num-boxes 36, or another format."
            )

    def _open(self, use_exif: bool) -> tuple[Store, Pictures]:
        boxes = open_stores(self.boxes, self.box_format)
        base = [] if self.join is None else [boxes]
        if self.join:
            base = [open_stores(self.join, keyed_by=self.pair_by)]
        source = Joined(boxes, base)
        if (first := boxes.first()) and first.boxes is None and first.shares is None:
            raise InputError(
                f"{boxes.path} holds features but no boxes. Give its boxes as --boxes."
            )
        for store in base:
            if (first := store.first()) and first.features is None:
                raise InputError(f"{store.path} holds no features to join. Give --join STORE.")
        return source, Pictures.of(boxes, self.images, use_exif)


def fill(
    job: Job,
    extractor: FeatureExtractor,
    pictures: Pictures,
    workers: int | None = None,
    finder: Finder | None = None,
) -> None:
    outcomes = extract_records(extractor, job.source, pictures, job.pending, workers, finder)
    for outcome in job.with_progress(outcomes, f"extracting in {extractor.precision}"):
        if isinstance(outcome, Failure):
            job.fail(*outcome)
        else:
            job.save(*outcome)
