"""`vc-rcnn extract`."""

import argparse
import os
from dataclasses import fields
from pathlib import Path

import torch

from ..distributed import spawn
from ..errors import InputError
from ..extraction.detectors import Selection
from ..extraction.extractor import PRECISIONS
from ..extraction.job import Extraction
from ..extraction.pipeline import default_workers
from ..runtime import default_device
from ..stores.job import Outcome
from ..stores.shard import WHOLE, Shard
from . import options, outputs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--weights", required=True, help="a checkpoint, an exported folder or a Hugging Face name")
    add(
        "--config-file", type=Path, metavar="YAML", help="only for a Detectron2 detector's features"
    )
    add("--images", type=Path, nargs="+", action="extend", required=True, metavar="DIR")
    origin = parser.add_mutually_exclusive_group(required=True).add_argument
    origin("--boxes", type=Path, nargs="+", action="extend", metavar="SOURCE", help="in any format")
    origin("--detector", help="a Hugging Face detector, or a Detectron2 one's weights")
    outputs.add_arguments(parser)
    add(
        "--join",
        type=Path,
        nargs="*",
        metavar="STORE",
        help="put base features first: those of STORE, or by default those in the box source",
    )
    add("--precision", choices=["auto", *PRECISIONS], default="auto")
    add("--detector-config", type=Path, metavar="YAML", help="the Detectron2 detector's config")
    add(
        "--num-boxes",
        type=_box_range,
        default=(10, 100),
        metavar="N|MIN:MAX",
        help="default 10:100",
    )
    add("--score-threshold", type=float, default=0.2, help="decides the count between MIN and MAX")
    add("--shard", type=_shard, metavar="K/N", help="do part K of N, counted from 0")
    add("--num-gpus", type=options.positive, default=1, help="processes on this machine")
    add(
        "--workers", type=int, help="decoding processes for each GPU; by default its share of cores"
    )


def run(arguments: argparse.Namespace) -> None:
    if arguments.detector and arguments.join is not None:
        raise InputError(
            "--join needs the boxes of the base features. Give --boxes, not --detector."
        )
    fewest, most = arguments.num_boxes
    arguments.selection = Selection(fewest, most, arguments.score_threshold)
    extraction = Extraction(
        **{one.name: getattr(arguments, one.name) for one in fields(Extraction)}
    )
    shard, processes, local_rank = arguments.shard or WHOLE, arguments.num_gpus, 0
    neighbours = processes
    if "LOCAL_WORLD_SIZE" in os.environ:  # torchrun
        shard = shard.divided(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))
        local_rank, neighbours = int(os.environ["LOCAL_RANK"]), int(os.environ["LOCAL_WORLD_SIZE"])
    if torch.cuda.is_available() and neighbours > torch.cuda.device_count():
        raise InputError(f"This machine has {torch.cuda.device_count()} GPU(s), not {neighbours}.")
    if extraction.workers is None:
        extraction.workers = default_workers(torch.device(default_device()), neighbours)

    if processes > 1:
        parts = spawn(_run_part, processes, extraction, shard, processes)
        last = min(parts, key=lambda part: part.remaining)
        outcome = last._replace(failures={k: v for part in parts for k, v in part.failures.items()})
    else:
        outcome = _run_on(local_rank, extraction, shard)
    # torchrun would end every rank as soon as one of them fails.
    outputs.conclude(arguments, outcome, patient="LOCAL_WORLD_SIZE" in os.environ)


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
