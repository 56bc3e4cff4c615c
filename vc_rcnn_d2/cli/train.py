"""`vc-rcnn train`, with Detectron2's flags."""

import argparse
import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path

from detectron2.utils import comm

from ..common.devices import available_device
from ..common.distributed import launch, torchrun_ranks
from ..common.errors import InputError
from ..config import load_config, override
from ..training import Run, evaluate_run, plan_run, train
from ..weights import FINAL, load_trained
from ..weights.export import check_unused, export
from . import datasets, options
from .closing import suggest
from .parser import refuse_idle

logger = logging.getLogger(__name__)

_FLAGS_FOR_KEYS = {
    "output": "OUTPUT_DIR",
    "weights": "MODEL.WEIGHTS",
    "precision": "SOLVER.PRECISION",
}


def run(arguments: argparse.Namespace) -> None:
    if torchrun_ranks():
        launching = "num_gpus", "num_machines", "machine_rank", "dist_url"
        refuse_idle(arguments, *launching, because="under torchrun")
    elif arguments.num_gpus * arguments.num_machines == 1 and arguments.dist_url != "auto":
        logger.info("One process needs no --dist-url.")
    cfg = load_config(arguments.config_file, arguments.opts)
    for flag, key in _FLAGS_FOR_KEYS.items():
        if flag in arguments.given:
            options.refuse_config_keys(arguments, key)
            override(cfg, {key: repr(getattr(arguments, flag))})
    training = None if arguments.eval_only else datasets.training_set(arguments, cfg.DATASETS.TRAIN)
    validation = datasets.validation_sets(arguments, cfg.DATASETS.TEST)
    if arguments.eval_only and not validation:
        raise InputError("--eval-only needs --val-boxes and --val-images, or DATASETS.TEST.")
    if arguments.eval_only and (
        arguments.train_json or arguments.train_images or arguments.exclude_images
    ):
        seen = {
            image.content for image in datasets.training_set(arguments, cfg.DATASETS.TRAIN).images
        }
        for dataset in validation:
            dataset.require_unseen(seen)
    if training is None:
        refuse_idle(arguments, "labels", "export", because="with --eval-only")
    if arguments.export:
        check_unused(arguments.export)
    tables = datasets.tables(arguments, training.class_names, validation) if training else None
    planning = partial(plan_run, cfg, training, validation, arguments.resume, tables)
    launch(
        partial(_in_each_process, planning, datasets.data_files(arguments), arguments.export),
        device=available_device(cfg.MODEL.DEVICE).type,
        processes=arguments.num_gpus,
        machines=arguments.num_machines,
        machine_rank=arguments.machine_rank,
        url=arguments.dist_url,
    )


def _in_each_process(
    planning: Callable[[], Run], data_files: dict[str, object], exported: Path | None
) -> None:
    planned = planning()
    planned.data_files = data_files
    (evaluate_run if planned.training is None else train)(planned)
    if exported and comm.is_main_process():
        export(load_trained(Path(planned.cfg.OUTPUT_DIR, FINAL)), exported)
    if planned.training is not None and comm.is_main_process():
        folder = Path(planned.cfg.OUTPUT_DIR)
        print("Wrote", " and ".join(map(str, filter(None, [folder / FINAL, exported]))))
        suggest("report", folder)
