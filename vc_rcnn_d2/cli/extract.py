"""`vc-rcnn extract`."""

import argparse
from dataclasses import fields

import torch

from ..common.devices import default_device
from ..common.distributed import require_gpus, spawn, torchrun_ranks
from ..common.errors import InputError
from ..data.workers import default_workers
from ..extraction.detections import Selection
from ..extraction.job import Extraction
from ..stores.writing.job import Outcome
from ..stores.writing.shard import Shard
from ..weights import SHIPPED
from . import outputs
from .parser import refuse_idle


def run(arguments: argparse.Namespace) -> None:
    extraction, shard, ranks = _extraction(arguments), arguments.shard, torchrun_ranks()
    processes = ranks.local_world_size if ranks else arguments.num_gpus
    if ranks:
        refuse_idle(arguments, "num_gpus", because="under torchrun")
    if torch.cuda.is_available():
        require_gpus(processes)
    if extraction.workers is None:
        extraction.workers = default_workers(torch.device(default_device()), processes)

    if ranks:
        outcome = _run_on(ranks.local_rank, extraction, shard.divided(ranks.rank, ranks.world_size))
    elif processes > 1:
        parts = spawn(_run_part, processes, extraction, shard, processes)
        failures = {key: cause for part in parts for key, cause in part.failures.items()}
        outcome = min(parts, key=lambda part: part.remaining)._replace(
            failures=failures, empty=[key for part in parts for key in part.empty]
        )
    else:
        outcome = extraction.run(shard)
    # torchrun would end every rank as soon as one of them fails.
    outputs.conclude(arguments, outcome, patient=ranks is not None)


def _extraction(arguments: argparse.Namespace) -> Extraction:
    if not (arguments.images or arguments.boxes):
        raise InputError(
            "There is nothing to extract. Give --images, the folder of the photographs."
        )
    if not arguments.boxes and arguments.join is not None:
        raise InputError("--join needs the base features' boxes. Give them as --boxes.")
    if (arguments.workers or 0) < 0:
        raise InputError("--workers must be at least 0.")
    if not arguments.boxes:
        refuse_idle(arguments, "box_format", because="without --boxes")
    if arguments.boxes or arguments.grid:
        finding = "num_boxes", "score_threshold", "detector_config"
        refuse_idle(arguments, *finding, because="where no detector runs")
    if not arguments.join:
        refuse_idle(arguments, "pair_by", because="without --join STORE")
    arguments.weights = arguments.weights or str(SHIPPED)
    arguments.format = outputs.chosen_format(arguments)
    fewest, most = arguments.num_boxes
    arguments.selection = Selection(fewest, most, arguments.score_threshold)
    names = [one.name for one in fields(Extraction) if hasattr(arguments, one.name)]
    return Extraction(**{name: getattr(arguments, name) for name in names})


def _run_part(part: int, extraction: Extraction, shard: Shard, parts: int) -> Outcome:
    return _run_on(part, extraction, shard.divided(part, parts))


def _run_on(gpu: int, extraction: Extraction, shard: Shard) -> Outcome:
    if torch.cuda.is_available():
        torch.cuda.set_device(gpu)
    return extraction.run(shard)
