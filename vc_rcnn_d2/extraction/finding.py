"""A detector at work on a folder. What it finds is kept in a store, so the work resumes."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..common.errors import InputError
from ..common.sequences import with_progress
from ..data.images import load_image
from ..data.workers import Loader, default_workers
from ..kernels.precision import DTYPES
from ..stores import FORMATS, Failure, Record
from ..stores.provenance import Provenance
from ..stores.writing.job import Job
from ..stores.writing.output import Output
from ..stores.writing.shard import WHOLE, Shard
from .detections import Detections
from .detectors import Detector, Shown
from .lanes import lane_count, side_by_side
from .pictures import ImageList

Found: TypeAlias = np.ndarray | Failure  # The rows that are chosen for a picture
GPU_PICTURES = 8  # In a batch. Each is about 12 MB on its way from a worker.
_MOST_LANES = 2  # Each holds the maps of a picture at short side 800.


class _Loaded(NamedTuple):
    records: list[Record]
    shown: list[Shown]
    failures: list[Failure]


class Finder:
    """`choose` turns an image's detections into the rows that are kept."""

    def __init__(
        self,
        detector: Detector,
        choose: Callable[[Detections], np.ndarray],
        images: ImageList,
        use_exif: bool = True,
    ) -> None:
        self.detector, self._choose, self._images, self._use_exif = (
            detector,
            choose,
            images,
            use_exif,
        )

    def begin(
        self, folder: Path, settings: Mapping[str, Any], precision: str, shard: Shard = WHOLE
    ) -> closing[Output]:
        """A store that has been begun keeps its precision, which is fp32 where it names none."""
        output = Output(folder, FORMATS["npy"], shard)
        try:
            own = {"detector_sha256": self.detector.fingerprint(), "precision": precision}
            agreed = output.agree_on(own | dict(settings), adopting=("precision",))
            self.detector.dtype = DTYPES[agreed.get("precision", "fp32")]
            self.job = Job(output, self._images, self._images.paths)
        except BaseException:
            output.close()
            raise
        self.pending = set(self.job.pending)
        return closing(output)

    def lane_count(self, pictures: int) -> int:
        return lane_count(min(pictures, _MOST_LANES)) if self.detector.shares_cores_badly else 1

    def find(self, records: Sequence[Record], shown: Sequence[Shown]) -> list[Found]:
        """For each picture. It keeps nothing, so that lanes can call it."""
        outcomes: list[Found] = []
        for record, found in zip(records, self.detector.find(shown), strict=True):
            try:
                outcomes.append(self._choose(found))
            except InputError as error:
                outcomes.append(Failure(record.key, str(error)))
        return outcomes

    def keep(self, records: Sequence[Record], outcomes: Sequence[Found]) -> None:
        """`records` give the pictures' keys and hashes."""
        for record, rows in zip(records, outcomes, strict=True):
            if isinstance(rows, Failure):
                self.job.fail(*rows)
                continue
            made_from = Provenance(image=record.made_from.image)
            self.job.save(
                Record(record.key, image_name=record.image_name, made_from=made_from), rows
            )
            self.pending.discard(record.key)

    def do_now(self, keys: Iterable[str]) -> None:
        """Detect those of `keys` that are pending, with no other model beside the detector."""
        if wanted := [key for key in keys if key in self.pending]:
            for _ in with_progress(self._each(wanted), "detecting", len(wanted)):
                pass

    def _each(self, wanted: list[str]) -> Iterable[str]:
        on_gpu = self.detector.device.type == "cuda"
        size = GPU_PICTURES if on_gpu else 1
        chunks = [wanted[start : start + size] for start in range(0, len(wanted), size)]
        workers = default_workers(self.detector.device)
        loader = Loader(
            self._load, chunks, num_workers=min(workers, len(chunks)), pin_memory=on_gpu
        )
        finds = side_by_side(
            lambda one: (one, self.find(one.records, one.shown)),
            loader,
            self.lane_count(len(wanted)),
        )
        for chunk, (loaded, outcomes) in zip(chunks, finds, strict=True):
            for failure in loaded.failures:
                self.job.fail(*failure)
            self.keep(loaded.records, outcomes)
            yield from chunk

    def _load(self, keys: list[str]) -> _Loaded:
        records, prepared, sizes, failures = [], [], [], []
        for key in keys:
            try:
                record = self.job.inputs.read(key)
                image = load_image(self._images.paths[key], use_exif=self._use_exif)
            except InputError as error:
                failures.append(Failure(key, str(error)))
                continue
            records.append(record)
            prepared.append(self.detector.prepare(image))
            sizes.append(image.size)
        return _Loaded(records, self.detector.show(prepared, sizes), failures)
