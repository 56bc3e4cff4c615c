"""The one place where a run's config is checked and completed. It is frozen from then on."""

import logging
import math
from operator import attrgetter
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from detectron2.utils import comm

from ..common.devices import available_device
from ..common.errors import InputError
from ..config import override
from ..data.datasets import Dataset
from ..data.preparation import Preparation
from ..data.sampling import images_per_epoch
from ..kernels.precision import resolve_precision
from ..modeling import family_of
from ..weights import Weights

logger = logging.getLogger(__name__)

_CHOICES = {
    "SOLVER.OPTIMIZER": ("sgd", "adamw"),
    "DATALOADER.SAMPLER_TRAIN": ("TrainingSampler", "RepeatFactorTrainingSampler"),
    "INPUT.RANDOM_FLIP": ("horizontal", "none"),
    "INPUT.CROP.ENABLED": (False,),
    "MODEL.ROI_HEADS.NAME": ("VCROIHeads",),
}


def resolve_config(
    cfg: CfgNode,
    training: Dataset | None,
    num_classes: int,
    weights: Weights | None,
    resumed: bool,
    output: Path,
) -> CfgNode:
    """A frozen copy, with all that follows from the data, the weights and the backbone."""
    cfg = cfg.clone()
    cfg.defrost()
    if weights is not None:
        _adopt(cfg, weights.settings, weights.source)
    override(cfg, family_of(cfg).settings(cfg))
    cfg.MODEL.ROI_HEADS.NUM_CLASSES, cfg.OUTPUT_DIR = num_classes, str(output)
    if resumed:  # The checkpoint holds them.
        cfg.MODEL.VC.DICTIONARY = cfg.MODEL.VC.PRIOR = ""
    if cfg.SEED < 0:
        saved = weights.training_state if weights and resumed else None
        cfg.SEED = saved["identity"]["SEED"] if saved else int(comm.shared_random_seed())
    if cfg.SOLVER.EPOCHS and training is not None:
        _count_steps(cfg, training)
    _check(cfg)
    _fit_schedule(cfg.SOLVER)
    cfg.freeze()
    return cfg


def training_precision(cfg: CfgNode) -> str:
    return resolve_precision(
        cfg.SOLVER.PRECISION, available_device(cfg.MODEL.DEVICE), ("fp32", "bf16")
    )


def _adopt(cfg: CfgNode, settings: dict[str, Any], source: str) -> None:
    changed = {key: new for key, new in settings.items() if attrgetter(key)(cfg) != new}
    for key, value in changed.items():
        logger.info(f"{source} needs {key} = {value}.")
    override(cfg, changed)


def _check(cfg: CfgNode) -> None:
    for key, choices in _CHOICES.items():
        if attrgetter(key)(cfg) not in choices:
            raise InputError(f"{key} must be {' or '.join(map(str, choices))}.")
    if cfg.SOLVER.MAX_ITER < 1:
        raise InputError("SOLVER.MAX_ITER must be at least 1.")
    for key in ("WARMUP_FRACTION", "NCC.DROPPED_SHARE"):
        if not 0 <= attrgetter(key)(cfg.MODEL.VC) < 1:
            raise InputError(f"MODEL.VC.{key} must be at least 0 and below 1.")
    if cfg.INPUT.VIEWS < 1 or not 0 <= cfg.INPUT.BOX_JITTER < 0.5:
        raise InputError(
            "INPUT.VIEWS must be at least 1, and INPUT.BOX_JITTER from 0 to below 0.5."
        )
    training_precision(cfg)  # These two check their own keys.
    Preparation.from_config(cfg)


def _count_steps(cfg: CfgNode, training: Dataset) -> None:
    solver = cfg.SOLVER
    solver.MAX_ITER = math.ceil(
        solver.EPOCHS * images_per_epoch(training, cfg) / solver.IMS_PER_BATCH
    )
    logger.info(f"{solver.EPOCHS} epochs are {solver.MAX_ITER} step(s).")
    if solver.MAX_ITER < solver.FEWEST_STEPS:
        solver.MAX_ITER = solver.FEWEST_STEPS
        logger.info(f"That is too few to learn from, so there will be {solver.MAX_ITER}.")
    solver.EPOCHS = 0  # So that the saved config has one length.


def _fit_schedule(solver: CfgNode) -> None:
    solver.STEPS = tuple(step for step in solver.STEPS if step < solver.MAX_ITER)
    # The rate rises to meet the cosine, so at the cosine's end it would never leave zero.
    if solver.LR_SCHEDULER_NAME == "WarmupCosineLR" and solver.WARMUP_ITERS > solver.MAX_ITER // 2:
        solver.WARMUP_ITERS = solver.MAX_ITER // 2
        logger.info(f"Shortened SOLVER.WARMUP_ITERS to {solver.WARMUP_ITERS}, half of the run.")
