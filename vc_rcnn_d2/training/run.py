"""Settling what a run will do, and refusing what it cannot, before any long work starts."""

import hashlib
import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path

import torch
from detectron2.config import CfgNode
from detectron2.modeling import build_model
from torch import nn

from ..config import override
from ..data.datasets import Dataset
from ..data.preparation import Preparation
from ..dictionary import Dictionary
from ..errors import InputError, reading
from ..files import StrPath
from ..runtime import available_device, resolve_precision
from ..weights import Weights, load_into, read_weights
from ..weights.parts import BACKBONE, BOX_HEAD, CONTEXT_PREDICTOR, EVERYTHING, SELF_PREDICTOR, TRUNK
from .checkpoints import RESULTS, last_checkpoint

logger = logging.getLogger(__name__)

DATA_FILES = "data_files.json"
_CHOICES = {
    "SOLVER.OPTIMIZER": ("sgd", "adamw"),
    "DATALOADER.SAMPLER_TRAIN": ("TrainingSampler", "RepeatFactorTrainingSampler"),
    "INPUT.RANDOM_FLIP": ("horizontal", "none"),
    "INPUT.CROP.ENABLED": (False,),
    "MODEL.ROI_HEADS.NAME": ("VCROIHeads",),
}


@dataclass
class Run:
    cfg: CfgNode
    class_names: list[str]
    training: Dataset | None
    validation: list[Dataset]
    weights: Weights | None
    resumed: bool
    dictionary: Dictionary | None
    data_files: dict[str, object] = field(default_factory=dict)

    def build_model(self) -> nn.Module:
        """The model with its starting weights. Its random parts depend on the seed alone."""
        cfg = self.cfg.clone()
        cfg.defrost()
        cfg.MODEL.VC.DICTIONARY = ""  # Set below, in the order of our classes.
        torch.manual_seed(max(cfg.SEED, 0))
        with reading("The model's config", "Correct its MODEL section.", AssertionError):
            model = build_model(cfg)
        if self.weights is not None:
            load_into(model, self.weights, self._parts_to_load(self.weights))
        intervention = model.roi_heads.intervention
        if intervention is not None and self.training is not None and not self.resumed:
            # Z and P(z) describe the training data, so those of the starting weights are outdated.
            intervention.dictionary.zero_()
            intervention.prior.zero_()
        if self.dictionary is not None:
            model.roi_heads.set_dictionary(self.dictionary)
        # The CPU's fused optimizers would copy channels-last weights at every step.
        return model if model.device.type == "cpu" else model.to(memory_format=torch.channels_last)

    @property
    def starts_trained(self) -> bool:
        """Whether the starting weights have been through a warm-up for these classes."""
        if self.weights is None or CONTEXT_PREDICTOR not in self._parts_to_load(self.weights):
            return False
        return any(key.endswith(".prior") and one.any() for key, one in self.weights.state.items())

    def _parts_to_load(self, weights: Weights) -> Sequence[str]:
        if self.resumed or self.training is None:
            return EVERYTHING
        is_bare_trunk = all(key.startswith(TRUNK) for key in weights.state)
        parts = [TRUNK if is_bare_trunk else BACKBONE]
        parts += [BOX_HEAD] * any(key.startswith(BOX_HEAD) for key in weights.state)
        described = weights.description
        if described is not None and described.class_names == self.class_names:
            parts.append(SELF_PREDICTOR)
            if described.config["MODEL"]["VC"]["CONTEXT"] == self.cfg.MODEL.VC.CONTEXT:
                parts.append(CONTEXT_PREDICTOR)
        elif described is not None:
            logger.info("The classes are new: keeping the backbone and box head, and no more.")
        return parts


def plan_run(
    cfg: CfgNode, training: Dataset | None, validation: Sequence[Dataset] = (), resume: bool = False
) -> Run:
    """With no `training`, the run only evaluates."""
    cfg = cfg.clone()
    cfg.defrost()
    _check_config(cfg)
    _complete_config(cfg)

    last = last_checkpoint(Path(cfg.OUTPUT_DIR))
    if last and training is not None and not resume:
        raise InputError(
            f"{cfg.OUTPUT_DIR} already holds a run. Add --resume to go on with it, or set another "
            "OUTPUT_DIR."
        )
    resumed = bool(last and resume)
    source = last if last and resumed else cfg.MODEL.WEIGHTS
    weights = read_weights(source) if source else None
    if weights is not None:
        _adopt_settings(cfg, weights)

    described = weights.description if weights else None
    if training is not None:
        class_names = training.class_names
    elif described is not None:
        class_names = described.class_names
    else:
        raise InputError("--eval-only needs a trained model: set MODEL.WEIGHTS, or add --resume.")
    cfg.MODEL.ROI_HEADS.NUM_CLASSES = len(class_names)

    dictionary, vc = None, cfg.MODEL.VC
    if vc.DICTIONARY and not resumed:
        dictionary = Dictionary.load(vc.DICTIONARY, vc.PRIOR).ordered_as(class_names, vc.DICTIONARY)
    aligned = [dataset.in_classes(class_names) for dataset in validation]
    seen = {*(described.trained_on_contents if described else ())}
    seen |= {image.content for image in training.images} if training else set()
    for dataset in aligned:
        dataset.require_unseen(seen)
    # Only a run's last checkpoint may give it its results, and only if it has none.
    if training is None and last and (not resumed or last.with_name(RESULTS).exists()):
        cfg.OUTPUT_DIR = _evaluation_folder(cfg.OUTPUT_DIR, source, aligned)
    return Run(cfg, class_names, training, aligned, weights, resumed, dictionary)


def _evaluation_folder(run: str, weights: StrPath, validation: Sequence[Dataset]) -> str:
    asked = [str(weights), *(dataset.fingerprint() for dataset in validation)]
    name = f"{Path(weights).stem}-{hashlib.sha256(ascii(asked).encode()).hexdigest()[:8]}"
    return str(Path(run, "evaluations", name))


def _check_config(cfg: CfgNode) -> None:
    for key, choices in _CHOICES.items():
        if attrgetter(key)(cfg) not in choices:
            raise InputError(f"{key} must be {' or '.join(map(str, choices))}.")
    if cfg.SOLVER.MAX_ITER < 1:
        raise InputError("SOLVER.MAX_ITER must be at least 1.")
    vc = cfg.MODEL.VC
    for key in ("WARMUP_FRACTION", "NCC.DROPPED_SHARE"):
        if not 0 <= attrgetter(key)(vc) < 1:
            raise InputError(f"MODEL.VC.{key} must be at least 0 and below 1.")
    if vc.NCC.ENABLED and vc.CONTEXT != "intervention":
        raise InputError("MODEL.VC.NCC needs the dictionary: set MODEL.VC.CONTEXT to intervention.")
    available_device(cfg.MODEL.DEVICE)
    Preparation.from_config(cfg)  # It checks its own keys.


def _complete_config(cfg: CfgNode) -> None:
    """Set what follows from the depth and the run's length."""
    if cfg.MODEL.RESNETS.DEPTH < 50:
        cfg.MODEL.RESNETS.RES2_OUT_CHANNELS = 64  # The only width that basic blocks have.
    solver = cfg.SOLVER
    solver.STEPS = tuple(step for step in solver.STEPS if step < solver.MAX_ITER)
    # The rate rises to meet the cosine, so at the cosine's end it would never leave zero.
    if solver.LR_SCHEDULER_NAME == "WarmupCosineLR" and solver.WARMUP_ITERS > solver.MAX_ITER // 2:
        solver.WARMUP_ITERS = solver.MAX_ITER // 2
        logger.info(f"Shortened SOLVER.WARMUP_ITERS to {solver.WARMUP_ITERS}, half of the run.")


def _adopt_settings(cfg: CfgNode, weights: Weights) -> None:
    changed = {key: new for key, new in weights.settings.items() if attrgetter(key)(cfg) != new}
    for key, value in changed.items():
        logger.info(f"{weights.source} needs {key} = {value}.")
    override(cfg, changed)


def training_precision(cfg: CfgNode) -> str:
    return resolve_precision(cfg.SOLVER.PRECISION, torch.device(cfg.MODEL.DEVICE), ("fp32", "bf16"))
