"""`vc-rcnn train`, with Detectron2's flags."""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

from detectron2.utils import comm

from ..common.devices import available_device
from ..common.distributed import launch, torchrun_ranks
from ..common.errors import InputError
from ..config import load_config
from ..training import Run, evaluate_run, plan_run, train
from ..training.checkpoints import FINAL
from ..weights import load_trained
from ..weights.export import check_unused, export
from . import datasets, options
from .parser import refuse_idle


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--config-file", required=True, metavar="YAML", help="a file, or a shipped recipe's name")
    add("--resume", action="store_true", help="go on from OUTPUT_DIR's last checkpoint, if any")
    add("--eval-only", action="store_true", help="evaluate MODEL.WEIGHTS, and do not train")
    datasets.add_arguments(parser, "train")
    datasets.add_arguments(parser, "val")
    datasets.add_labels(parser)
    add("--output", metavar="DIR", help="the run's directory; by default the config's OUTPUT_DIR")
    add("--export", type=Path, metavar="PATH", help="end by exporting the model, as `export` does")
    add("--num-gpus", type=options.positive, default=1, help="processes on each machine, CPUs too")
    add("--num-machines", type=options.positive, default=1)
    add("--machine-rank", type=int, default=0)
    add("--dist-url", default="auto", help="tcp://FIRST_MACHINE:PORT, for several machines")
    options.add_config_values(parser)


def run(arguments: argparse.Namespace) -> None:
    if torchrun_ranks():
        launching = "num_gpus", "num_machines", "machine_rank", "dist_url"
        refuse_idle(arguments, *launching, because="under torchrun")
    cfg = load_config(arguments.config_file, arguments.opts)
    if arguments.output:
        options.refuse_config_keys(arguments, "OUTPUT_DIR")
        cfg.OUTPUT_DIR = arguments.output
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
