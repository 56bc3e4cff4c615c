"""A run: its frozen config, its data and its starting weights, settled before any long work."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import torch
from detectron2.config import CfgNode
from detectron2.modeling import GeneralizedRCNN, build_model

from ..common.errors import InputError, reading
from ..confounders.tables import Tables
from ..data.datasets import Dataset
from ..dictionary import Dictionary
from ..modeling import family_of
from ..weights import Weights, load_into, read_weights
from ..weights.parts import (
    BACKBONE,
    BOX_HEAD,
    CONTEXT_PREDICTOR,
    EVERYTHING,
    REBUILDING,
    SELF_PREDICTOR,
)
from .checkpoints import RESULTS, evaluation_folder, last_checkpoint
from .resolving import resolve_config
from .tables import tables_of

logger = logging.getLogger(__name__)

DATA_FILES = "data_files.json"


@dataclass
class Run:
    cfg: CfgNode
    class_names: list[str]
    training: Dataset | None
    validation: list[Dataset]
    weights: Weights | None
    resumed: bool
    dictionary: Dictionary | None
    tables: Tables | None = None
    data_files: dict[str, object] = field(default_factory=dict)

    def build_model(self) -> GeneralizedRCNN:
        """The model with its starting weights. Its random parts depend on the seed alone."""
        torch.manual_seed(self.cfg.SEED)
        with reading("The model's config", "Correct its MODEL section.", AssertionError):
            model = build_model(self.cfg)
        objective = model.roi_heads.context_predictor
        if self.weights is not None:
            load_into(model, self.weights, self._parts_to_load(self.weights))
        if self.training is not None and not self.resumed:
            objective.forget_data()
        if self.dictionary is not None:
            objective.set_dictionary(self.dictionary)  # Now in the order of our classes
        # The CPU's fused optimizers would copy channels-last weights at every step.
        return model if model.device.type == "cpu" else model.to(memory_format=torch.channels_last)

    def warmup_steps(self) -> int:
        """Every objective warms up as the paper's would, so that they can be compared with it."""
        is_trained = self.weights and CONTEXT_PREDICTOR in self._parts_to_load(self.weights)
        vc = self.cfg.MODEL.VC
        if (self.dictionary or is_trained) and not vc.NCC.ENABLED:  # NCC needs trained features.
            return 0
        return int(vc.WARMUP_FRACTION * self.cfg.SOLVER.MAX_ITER)

    def _parts_to_load(self, weights: Weights) -> Sequence[str]:
        if self.training is None:
            return BACKBONE, BOX_HEAD, SELF_PREDICTOR, CONTEXT_PREDICTOR
        if self.resumed:
            return EVERYTHING
        family = family_of(self.cfg)
        trunk = family.trunk
        parts = [trunk if all(key.startswith(trunk) for key in weights.state) else BACKBONE]
        if family.weights_key and not any(key.startswith(trunk) for key in weights.state):
            parts = [] if weights.description else parts  # Its trunk was frozen, and may be tuned.
        parts += [BOX_HEAD] * any(key.startswith(BOX_HEAD) for key in weights.state)
        if self.cfg.MODEL.VC.REBUILDING_WEIGHT:
            parts += [REBUILDING] * any(key.startswith(REBUILDING) for key in weights.state)
        described = weights.description
        if described is not None and described.class_names == self.class_names:
            parts.append(SELF_PREDICTOR)
            if described.config["MODEL"]["VC"]["CONTEXT"] == self.cfg.MODEL.VC.CONTEXT:
                parts.append(CONTEXT_PREDICTOR)
        return parts


def plan_run(
    cfg: CfgNode,
    training: Dataset | None,
    validation: Sequence[Dataset] = (),
    resume: bool = False,
    tables: Tables | None = None,
) -> Run:
    """With no `training`, the run only evaluates. Every process of a run must call this.

    By default the `tables` come from the training images.
    """
    if (output := Path(cfg.OUTPUT_DIR)).is_file():
        raise InputError(f"{output} is a file, and a run needs a folder. Give another --output.")
    last = last_checkpoint(output)
    if last and training is not None and not resume:
        raise InputError(
            f"{cfg.OUTPUT_DIR} already holds a run. Add --resume to go on with it, or give another "
            "--output."
        )
    resumed = bool(last and resume)
    source = last if last and resumed else cfg.MODEL.WEIGHTS
    weights = read_weights(source) if source else None

    described = weights.description if weights else None
    if (knows_classes := training or described) is None:
        raise InputError("--eval-only needs a trained model: give --weights, or add --resume.")
    class_names = knows_classes.class_names
    if described and described.class_names != class_names:
        logger.info("The classes are new: keeping the backbone and box head, and no more.")

    aligned = [dataset.in_classes(class_names) for dataset in validation]
    seen = {*(described.trained_on_contents if described else ())}
    seen |= {image.content for image in training.images} if training else set()
    for dataset in aligned:
        dataset.require_unseen(seen)

    output = Path(cfg.OUTPUT_DIR)
    # Only a run's last checkpoint may give it its results, and only if it has none.
    if training is None and last and (not resumed or (output / RESULTS).exists()):
        output = evaluation_folder(output, source, [dataset.fingerprint() for dataset in aligned])
    cfg = resolve_config(cfg, training, len(class_names), weights, resumed, output)

    dictionary, vc = None, cfg.MODEL.VC
    if vc.DICTIONARY:
        dictionary = Dictionary.load(vc.DICTIONARY, vc.PRIOR).ordered_as(class_names, vc.DICTIONARY)
    tables = tables or (weights.tables if weights and resumed else None)
    tables = tables or (tables_of(training) if training else None)
    return Run(cfg, class_names, training, aligned, weights, resumed, dictionary, tables)
