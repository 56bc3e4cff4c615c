"""Features for a stream of records, with decoding and writing beside the device's work."""

import os
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch

from ..common.errors import InputError
from ..data.images import Size, image_size, load_image
from ..data.preparation import Preparation, Prepared
from ..data.workers import Loader, default_workers
from ..stores.record import Failure, Record
from ..stores.store import Store
from .batch import Batch, Batching
from .extractor import FeatureExtractor

_SORTING_WINDOW = 2048  # Images that are grouped by size at a time.
_CPU_CHUNK = 8  # Images that the CPU decodes side by side before it returns to the model.
_BATCHES_AHEAD = 2  # Launched on a GPU before the oldest is waited for.


class Extracted(NamedTuple):
    record: Record
    features: np.ndarray


@dataclass
class _Decoder:
    """Turns keys into batches. It holds no model, so that worker processes can run it."""

    source: Store
    paths: Mapping[str, str]
    preparation: Preparation
    batching: Batching
    threads: int

    def load(self, keys: list[str]) -> tuple[list[tuple[list[Record], Batch]], list[Failure]]:
        with ThreadPoolExecutor(self.threads) as threads:
            outcomes = list(threads.map(self.decode, keys))
        good = [outcome for outcome in outcomes if not isinstance(outcome, Failure)]
        batches = [
            ([good[place][0] for place in places], batch)
            for places, batch in self.batching.batches([prepared for _, prepared in good])
        ]
        return batches, [outcome for outcome in outcomes if isinstance(outcome, Failure)]

    def decode(self, key: str) -> tuple[Record, Prepared] | Failure:
        try:
            record = self.source.read(key)
            if record.boxes is None:
                raise InputError(f"{self.source.path} holds no boxes for it.")
            if key not in self.paths:
                raise InputError(f"{record.image_name or 'Its image'} is not in the image folders.")
            path = self.paths[key]
            made_from = record.made_from.with_image(path)
            image = load_image(path, record.size, self.preparation.use_exif)
            prepared = self.preparation(image, record.boxes, record.size)
        except InputError as error:
            return Failure(key, str(error))
        name = record.image_name or os.path.basename(path)
        made_from = made_from._replace(frame=record.size or image.size)
        return replace(record, image_name=name, made_from=made_from), prepared

    def expected_size(self, key: str) -> Size:
        """Only a hint: batches are formed again from the decoded images."""
        try:
            return self.preparation.resized(image_size(self.paths[key], use_exif=False))
        except (KeyError, InputError):
            return 1, 1

    def chunks(self, keys: Sequence[str], at_least: int) -> Iterator[list[str]]:
        chunk: list[str] = []
        for start in range(0, len(keys), _SORTING_WINDOW):
            window = keys[start : start + _SORTING_WINDOW]
            for places in self.batching.groups([self.expected_size(key) for key in window]):
                chunk += [window[place] for place in places]
                if len(chunk) >= at_least:
                    yield chunk
                    chunk = []
        if chunk:
            yield chunk


def extract_records(
    extractor: FeatureExtractor,
    source: Store,
    paths: Mapping[str, str],
    keys: Sequence[str],
    workers: int | None = None,
) -> Iterator[Extracted | Failure]:
    """One outcome for each key, in no particular order."""
    on_gpu = extractor.device.type == "cuda"
    workers = default_workers(extractor.device) if workers is None else workers
    workers = min(workers, len(keys) // _CPU_CHUNK)
    threads = 1 if workers else torch.get_num_threads()
    decoder = _Decoder(source, paths, extractor.preparation, extractor.batching, threads)
    chunks = decoder.chunks(keys, 1 if workers else max(_CPU_CHUNK, threads))
    loader = Loader(decoder.load, chunks, num_workers=workers, pin_memory=on_gpu)
    running: deque[_Running] = deque()
    for batches, failures in loader:
        yield from failures
        for records, batch in batches:
            running.append(_Running(extractor, records, batch))
            if len(running) > (_BATCHES_AHEAD if on_gpu else 0):
                yield from running.popleft().outcomes()
    for launched in running:
        yield from launched.outcomes()


class _Running:
    """A batch on its way through the device. Collecting it waits for that batch alone."""

    def __init__(self, extractor: FeatureExtractor, records: list[Record], batch: Batch) -> None:
        self.extractor, self.records, self.batch = extractor, records, batch
        rows = extractor.forward(batch)
        self.rows = rows.to("cpu", non_blocking=True)
        self.done = torch.cuda.current_stream(rows.device).record_event() if rows.is_cuda else None

    def outcomes(self) -> Iterator[Extracted | Failure]:
        if self.done is not None:
            self.done.synchronize()
        rows = self.extractor.split_rows(self.rows, self.batch)
        for record, features in zip(self.records, rows, strict=True):
            try:
                yield Extracted(record, self.extractor.checked(features))
            except InputError as error:
                yield Failure(record.key, str(error))
