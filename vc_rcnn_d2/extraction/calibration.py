"""Calibrating int8 once for a job, on the job's own images."""

import logging
import zlib
from collections.abc import Mapping

import safetensors.torch

from ..data.preparation import Prepared
from ..errors import InputError
from ..files import atomic
from ..stores import Store
from ..stores.output import Output
from .extractor import FeatureExtractor

logger = logging.getLogger(__name__)

_IMAGES = 36


def calibrate_job(
    extractor: FeatureExtractor, output: Output, source: Store, paths: Mapping[str, str]
) -> None:
    """The first shard to come calibrates; the others, and every resume, take its result."""
    kept = output.state / "int8.safetensors"
    with output.alone():
        if kept.exists():
            extractor.use_calibration(safetensors.torch.load_file(kept))
        else:
            try:
                calibration = extractor.calibrate_prepared(_sample(extractor, source, paths))
            except InputError:
                output.forget_settings()  # Nothing is written yet, so another precision may follow.
                raise
            with atomic(kept) as scratch:
                scratch.write_bytes(safetensors.torch.save(calibration))
    assert extractor.agreement is not None
    mean, worst = extractor.agreement
    logger.info(f"int8 agrees with floating point: mean cosine {mean:.4f}, lowest {worst:.4f}.")


def _sample(extractor: FeatureExtractor, source: Store, paths: Mapping[str, str]) -> list[Prepared]:
    sample: list[Prepared] = []
    scattered = sorted(paths, key=lambda key: zlib.crc32(ascii(key).encode()))
    for record in source.readable(scattered, with_features=False):
        try:
            prepared = extractor.prepare(paths[record.key], record.boxes, record.size)
        except InputError:
            continue  # The job will list it.
        sample += [prepared] * (len(prepared.boxes) > 0)
        if len(sample) == _IMAGES:
            break
    return sample
