"""What one process of a run does from start to end: its directory, its logs, and the work."""

import logging
import re
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from detectron2.engine import TrainerBase
from detectron2.utils import comm
from detectron2.utils.logger import setup_logger
from tqdm.contrib import DummyTqdmFile

from ..common.devices import reuse_freed_memory
from ..common.errors import InputError, plain_message
from ..common.files import try_lock, write_json, write_text
from ..config.recipes import silence_iopath
from .feeds import feed_for
from .run import DATA_FILES, Run
from .trainer import VCTrainer
from .validation import validate

logger = logging.getLogger(__name__)

LEFT_OUT = "left_out.json"


def train(run: Run, brief: bool = False) -> None:
    """Train in this process, which may be one of several. `brief` prints only the progress."""
    directory = Path(run.cfg.OUTPUT_DIR)
    with ExitStack() as stack:
        if comm.is_main_process():
            directory.mkdir(parents=True, exist_ok=True)
            if not try_lock(stack.enter_context(open(directory / ".lock", "wb"))):
                raise InputError(f"Another run is training in {directory}. Give another --output.")
            if not run.resumed:
                (directory / "metrics.json").unlink(missing_ok=True)
        _start(run, brief)
        trainer = VCTrainer(run)
        if comm.is_main_process():
            write_text(directory / "config.yaml", run.cfg.dump())
            write_json(directory / DATA_FILES, run.data_files)
            _list_left_out(run, directory / LEFT_OUT)
            ids = "".join(f"{key}\n" for key in trainer.description.trained_on)
            write_text(directory / "trained_on.txt", ids)
        if trainer.start_iter < trainer.max_iter:
            trainer.train()
        else:
            validate(run, trainer.feed, trainer.description.class_counts)


def _list_left_out(run: Run, path: Path) -> None:
    datasets = filter(None, [run.training, *run.validation])
    if listed := [one._asdict() for dataset in datasets for one in dataset.left_out]:
        write_json(path, listed)
        logger.warning(f"{len(listed)} unusable image(s) and box(es) are listed in {path}.")
    else:
        path.unlink(missing_ok=True)


def evaluate_run(run: Run) -> None:
    _start(run)
    if comm.is_main_process() and not run.resumed:
        _list_left_out(run, Path(run.cfg.OUTPUT_DIR, LEFT_OUT))
    model = run.build_model()
    if lack := model.roi_heads.context_predictor.lack():
        raise InputError(f"{run.cfg.MODEL.WEIGHTS} cannot be scored. {lack}")
    assert run.weights and run.weights.description
    feed = feed_for(model, run.cfg)
    feed.prepare(None, run.validation)
    validate(run, feed, run.weights.description.class_counts)


def _start(run: Run, brief: bool = False) -> None:
    silence_iopath()
    setup_logger.cache_clear()
    for name in ("detectron2", "vc_rcnn_d2"):
        logging.getLogger(name).handlers.clear()
        own = setup_logger(run.cfg.OUTPUT_DIR, comm.get_rank(), name=name, abbrev_name=name)
        if comm.is_main_process():
            console: Any = own.handlers[0]
            console.addFilter(_is_progress if brief else _is_news)
            if sys.stderr.isatty():  # log.txt still gets every line.
                console.addFilter(lambda entry: " iter: " not in entry.getMessage())
                console.setStream(DummyTqdmFile(console.stream))
    # Detectron2's loop logs a traceback for every error, also for those with a plain message.
    logging.getLogger(TrainerBase.__module__).addFilter(_is_unexplained)
    torch.backends.cudnn.benchmark = run.cfg.CUDNN_BENCHMARK
    reuse_freed_memory()


def _is_progress(entry: logging.LogRecord) -> bool:
    """Warnings, the cache's size, and the losses at every hundredth step."""
    return entry.levelno >= logging.WARNING or bool(
        re.search(r"iter: \d*99 |^Pooling", entry.getMessage())
    )


def _is_news(entry: logging.LogRecord) -> bool:
    """Detectron2's account of an evaluation goes to log.txt alone."""
    is_detail = entry.name.startswith(("detectron2.evaluation.", "detectron2.data.datasets."))
    return (
        entry.levelno >= logging.WARNING or not is_detail or "Inference done" in entry.getMessage()
    )


def _is_unexplained(entry: logging.LogRecord) -> bool:
    return not (entry.exc_info and plain_message(entry.exc_info[1]))
