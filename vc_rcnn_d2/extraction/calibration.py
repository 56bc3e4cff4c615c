"""Calibrating int8 once for a job, on the job's own images."""

import logging
from collections.abc import Callable, Iterable, Mapping

import safetensors.torch

from ..common.errors import InputError
from ..common.files import write_bytes
from ..data.preparation import Prepared
from ..stores import Store
from ..stores.keys import scattered
from ..stores.writing.output import Output
from ..stores.writing.state import CALIBRATION
from .extractor import FeatureExtractor

logger = logging.getLogger(__name__)

_IMAGES = 36


def calibrate_job(
    extractor: FeatureExtractor,
    output: Output,
    source: Store,
    paths: Mapping[str, str],
    find_boxes: Callable[[Iterable[str]], object] | None = None,
) -> None:
    """The first shard to come calibrates; the others, and every resume, take its result."""
    kept = output.state / CALIBRATION
    with output.alone():
        if kept.exists():
            extractor.use_calibration(safetensors.torch.load_file(kept))
        else:
            if find_boxes:
                find_boxes(list(filter(output.shard.holds, scattered(paths)))[:_IMAGES])
            calibration = extractor.calibrate_prepared(_sample(extractor, source, paths))
            write_bytes(kept, safetensors.torch.save(calibration))
    assert extractor.agreement is not None
    mean, worst = extractor.agreement
    logger.info(f"int8 agrees with floating point: mean cosine {mean:.4f}, lowest {worst:.4f}.")


def _sample(extractor: FeatureExtractor, source: Store, paths: Mapping[str, str]) -> list[Prepared]:
    sample: list[Prepared] = []
    for record in source.readable(scattered(paths), with_features=False):
        try:
            prepared = extractor.prepare(paths[record.key], record.boxes, record.size)
        except InputError:
            continue  # The job will list it.
        if len(prepared.boxes):
            sample.append(prepared)
        if len(sample) == _IMAGES:
            break
    return sample
