"""`vc-rcnn extract`."""

import argparse
from dataclasses import fields
from pathlib import Path

import torch

from ..common.devices import default_device
from ..common.distributed import require_gpus, spawn, torchrun_ranks
from ..common.errors import InputError
from ..data.workers import default_workers
from ..extraction.detections import Selection
from ..extraction.extractor import PRECISIONS
from ..extraction.job import Extraction
from ..stores.writing.job import Outcome
from ..stores.writing.shard import WHOLE, Shard
from . import models, options, outputs
from .parser import refuse_idle


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, add_paths = parser.add_argument, options.path_lists(parser)
    models.add_weights(parser)
    add("--config-file", type=Path, metavar="YAML", help="only for other models' features")
    add_paths("--images", default=[], metavar="DIR", help="searched with their subfolders")
    origin = parser.add_mutually_exclusive_group()
    options.path_lists(origin)("--boxes", metavar="SOURCE", help="in any format")
    cells = "use the N x N cells of each picture as its boxes; 1 is the whole picture"
    origin.add_argument("--grid", type=options.positive, nargs="+", metavar="N", help=cells)
    models.add_detector(parser, origin)
    outputs.add_arguments(parser)
    joining = "put base features first: those of STORE, or by default those in the box source"
    add_paths("--join", nargs="*", metavar="STORE", help=joining)
    options.add_box_format(parser)
    options.add_pair_by(parser)
    add("--precision", choices=["auto", *PRECISIONS], default="auto")
    add("--num-boxes", type=_box_range, default="10:100", help="N, or MIN:MAX; default 10:100")
    add("--score-threshold", type=float, default=0.2, help="decides the count between MIN and MAX")
    add("--shard", type=_shard, default=WHOLE, metavar="K/N", help="do part K of N, counted from 0")
    add("--num-gpus", type=options.positive, default=1, help="processes on this machine")
    add("--workers", type=int, help="decoding processes for each GPU; by default, its share")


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


def _shard(text: str) -> Shard:
    number, _, total = text.partition("/")
    if not (number.isdigit() and total.isdigit() and int(number) < int(total)):
        raise argparse.ArgumentTypeError("give K/N with K from 0 to N-1, such as 0/8")
    return Shard(int(number), int(total))


def _box_range(text: str) -> tuple[int, int]:
    fewest, _, most = text.partition(":")
    if not 1 <= int(fewest) <= int(most or fewest):
        raise argparse.ArgumentTypeError("give a count, such as 36, or a range, such as 10:100")
    return int(fewest), int(most or fewest)
