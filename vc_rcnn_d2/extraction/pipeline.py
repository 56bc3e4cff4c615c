"""Features for a stream of records, with decoding and writing beside the device's work."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..common.errors import InputError
from ..common.sequences import ahead, batched
from ..data.images import Size, image_size, load_image
from ..data.preparation import Preparation, Prepared
from ..data.sources import Pictures
from ..data.workers import Loader, default_workers
from ..stores.record import Failure, Record, as_boxes
from ..stores.store import Store
from .batch import Batch, Batching
from .detectors import Shown
from .extractor import FeatureExtractor
from .finding import GPU_PICTURES, Finder, Found
from .lanes import side_by_side

_SORTING_WINDOW = 2048  # A CPU takes so many images size by size, which keeps its kernels cached.
_CPU_CHUNK = 8  # Images that the CPU decodes side by side before it returns to the model.
_BATCHES_AHEAD = 2  # Launched on a GPU before the oldest is waited for.


class Extracted(NamedTuple):
    record: Record
    features: np.ndarray


class _Decoded(NamedTuple):
    record: Record
    prepared: Prepared
    for_detector: Tensor | None  # Where the record has no boxes yet


class _Loaded(NamedTuple):
    records: list[Record]
    batch: Batch
    shown: list[Shown]  # The pictures of the records that have no boxes yet


@dataclass
class _Decoder:
    """Turns keys into batches. It touches no device, so that worker processes can run it."""

    source: Store
    pictures: Pictures
    preparation: Preparation
    batching: Batching
    threads: int
    finder: Finder | None

    def load(self, keys: list[str]) -> list[_Loaded | Failure]:
        with ThreadPoolExecutor(self.threads) as threads:
            outcomes = list((threads.map if self.threads > 1 else map)(self.decode, keys))
        good = [outcome for outcome in outcomes if isinstance(outcome, _Decoded)]
        batches = [
            self._loaded([good[place] for place in places], batch)
            for places, batch in self.batching.batches([one.prepared for one in good])
        ]
        return [*(outcome for outcome in outcomes if isinstance(outcome, Failure)), *batches]

    def _loaded(self, images: list[_Decoded], batch: Batch) -> _Loaded:
        pixels = [one.for_detector for one in images if one.for_detector is not None]
        sizes = [_frame(one.record) for one in images if one.for_detector is not None]
        shown = self.finder.detector.show(pixels, sizes) if self.finder else []
        return _Loaded([one.record for one in images], batch, shown)

    def decode(self, key: str) -> _Decoded | Failure:
        finder = self.finder if self.finder and key in self.finder.pending else None
        try:
            record = (
                Record(key, image_name=self.source.names[key]) if finder else self.source.read(key)
            )
            if record.boxes is None and not finder:
                raise InputError(f"{self.source.path} holds no boxes for it.")
            path = self.pictures.path(key, record.image_name)
            made_from = record.made_from.with_image(path)
            image = load_image(path, record.size, self.preparation.use_exif)
            boxes = as_boxes([]) if record.boxes is None else record.boxes
            prepared = self.preparation(image, boxes, record.size)
        except InputError as error:
            return Failure(key, str(error))
        name = record.image_name or os.path.basename(path)
        made_from = made_from._replace(frame=record.size or image.size)
        record = replace(record, image_name=name, made_from=made_from)
        return _Decoded(record, prepared, finder.detector.prepare(image) if finder else None)

    def expected_size(self, key: str) -> Size:
        """Only a hint: batches are formed again from the decoded images."""
        try:
            return self.preparation.resized(image_size(self.pictures.paths[key], use_exif=False))
        except (KeyError, InputError):
            return 1, 1

    def chunks(self, keys: Sequence[str], at_least: int, window: int) -> Iterator[list[str]]:
        order: list[str] = []

        def sizes() -> Iterator[Size]:
            for part in batched(keys, window):
                expected = {key: self.expected_size(key) for key in part}
                for key in sorted(part, key=expected.__getitem__):
                    order.append(key)
                    yield expected[key]

        chunk: list[str] = []
        for places in self.batching.groups(sizes()):
            chunk += [order[place] for place in places]
            if len(chunk) >= at_least:
                yield chunk
                chunk = []
        if chunk:
            yield chunk


def extract_records(
    extractor: FeatureExtractor,
    source: Store,
    pictures: Pictures,
    keys: Sequence[str],
    workers: int | None = None,
    finder: Finder | None = None,
) -> Iterator[Extracted | Failure]:
    """One outcome for each key, in no particular order. `finder` adds boxes that are missing."""
    on_gpu = extractor.device.type == "cuda"
    workers = default_workers(extractor.device) if workers is None else workers
    workers = min(workers, len(keys) // _CPU_CHUNK)
    threads = 1 if workers else torch.get_num_threads()
    batching = extractor.batching
    if on_gpu and finder and finder.pending:
        batching = replace(batching, max_images=min(batching.max_images, GPU_PICTURES))
    decoder = _Decoder(source, pictures, extractor.preparation, batching, threads, finder)
    at_least = 1 if workers else max(_CPU_CHUNK, threads)
    chunks = decoder.chunks(keys, at_least, window=1 if on_gpu else _SORTING_WINDOW)
    loader = Loader(decoder.load, chunks, num_workers=workers, pin_memory=on_gpu)
    loaded = chain.from_iterable(loader)

    def launch(one: _Loaded | Failure) -> _Running | Failure:
        return one if isinstance(one, Failure) else _Running(extractor, finder, one)

    lanes = (finder if finder and finder.pending else extractor).lane_count(len(keys))
    for one in ahead(side_by_side(launch, loaded, lanes), _BATCHES_AHEAD if on_gpu else 0):
        yield from [one] if isinstance(one, Failure) else one.outcomes()


def _frame(record: Record) -> Size:
    assert record.made_from.frame is not None
    return record.made_from.frame


class _Running:
    """A batch on its way through the device. Collecting it waits for that batch alone.

    Making one writes nothing, so that lanes can.
    """

    def __init__(self, extractor: FeatureExtractor, finder: Finder | None, loaded: _Loaded) -> None:
        self.extractor, self.finder = extractor, finder
        self.records, self.batch, shown = loaded
        places = [place for place, record in enumerate(self.records) if record.boxes is None]
        self.detected = [self.records[place] for place in places]
        self.found = finder.find(self.detected, shown) if finder else []
        self.failures = list(filter(None, map(self._add_boxes, places, self.found)))
        self.rows = extractor.forward(self.batch).to("cpu", non_blocking=True)
        device = extractor.device
        self.done = (
            torch.cuda.current_stream(device).record_event() if device.type == "cuda" else None
        )

    def _add_boxes(self, place: int, found: Found) -> Failure | None:
        """Fills in the record and the batch. A record that fails is left without boxes."""
        if isinstance(found, Failure):
            return found
        record, size = self.records[place], self.batch.sizes[place]
        try:
            self.batch.boxes[place] = self.extractor.preparation.placed(found, _frame(record), size)
        except InputError as error:
            return Failure(record.key, str(error))
        record.boxes = found
        return None

    def outcomes(self) -> Iterator[Extracted | Failure]:
        if self.finder:
            self.finder.keep(self.detected, self.found)
        yield from self.failures
        if self.done is not None:
            self.done.synchronize()
        rows = self.extractor.split_rows(self.rows, self.batch)
        for record, features in zip(self.records, rows, strict=True):
            try:
                if record.boxes is not None:
                    yield Extracted(record, self.extractor.checked(features))
            except InputError as error:
                yield Failure(record.key, str(error))
