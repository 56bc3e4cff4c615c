"""Scoring a run's model on its validation sets."""

import logging
from pathlib import Path
from typing import Any

import torch
from detectron2.evaluation import print_csv_format
from detectron2.utils import comm

from ..common.files import write_json
from ..kernels.precision import DTYPES, computing_in
from .checkpoints import RESULTS
from .evaluator import evaluate
from .feeds import Feed
from .resolving import training_precision
from .run import Run

logger = logging.getLogger(__name__)


def validate(run: Run, feed: Feed, class_counts: list[int]) -> dict[str, Any]:
    results: dict[str, Any] = {}
    for dataset in run.validation:
        with computing_in(DTYPES[training_precision(run.cfg)], torch.device(run.cfg.MODEL.DEVICE)):
            results[dataset.name] = scores = evaluate(feed, dataset, class_counts)
        if comm.is_main_process():
            own = scores["self"]
            logger.info(
                f"On {dataset.name}: top-1 {own['top1']:.1f}%, top-5 {own['top5']:.1f}%, "
                f"mean class {own['mean_class']:.1f}%"
            )
            print_csv_format({task: one for task, one in scores.items() if task != "classes"})
    if len(results) == 1:
        (results,) = results.values()
    if results and comm.is_main_process():
        write_json(Path(run.cfg.OUTPUT_DIR, RESULTS), results)
        logger.info(f"Wrote {Path(run.cfg.OUTPUT_DIR, RESULTS)}")
    return results
