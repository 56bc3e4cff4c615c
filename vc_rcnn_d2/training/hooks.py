"""What happens between training steps."""

import logging
import signal
import sys

import torch
from detectron2.data import Metadata
from detectron2.engine import HookBase
from detectron2.utils.visualizer import Visualizer

from ..confounders.class_means import compute_dictionary
from ..confounders.colliders import find_collider_pairs
from ..confounders.ncc import cached_ncc
from ..distributed import on_termination
from ..extraction import FeatureExtractor

logger = logging.getLogger(__name__)


class Warmup(HookBase):
    """Trains the self predictor alone at first, then fixes the dictionary and any colliders."""

    def before_step(self) -> None:
        trainer = self.trainer
        heads, ncc = trainer.network.roi_heads, trainer.cfg.MODEL.VC.NCC
        heads.warming_up = trainer.iter < trainer.warmup_steps
        if trainer.iter != trainer.warmup_steps or heads.intervention is None:
            return
        needs_dictionary = not heads.intervention.prior.any()
        if not (needs_dictionary or ncc.ENABLED):
            return
        # These passes may outlast a cluster's notice, so save now and let a signal end them.
        trainer.save(steps_done=trainer.iter)
        with on_termination(signal.SIG_DFL):
            extractor = FeatureExtractor.of_copy(trainer.network, trainer.cfg, trainer.precision)
            if needs_dictionary:
                logger.info("The warm-up is over; computing the confounder dictionary.")
                heads.set_dictionary(compute_dictionary(extractor, trainer.dataset))
            if ncc.ENABLED:
                entries = heads.intervention.dictionary[heads.intervention.prior > 0]
                trainer.dropped_pairs = find_collider_pairs(
                    cached_ncc(), extractor, trainer.dataset, entries, ncc.DROPPED_SHARE
                )
                logger.info(f"NCC drops {sum(map(len, trainer.dropped_pairs.values()))} pairs.")


class Checkpoints(HookBase):
    """Saves periodically, at the end, and when the process is asked to terminate."""

    def after_step(self) -> None:
        trainer = self.trainer
        done, period = trainer.iter + 1, trainer.cfg.SOLVER.CHECKPOINT_PERIOD
        if trainer.stopping or done == trainer.max_iter or (period > 0 and done % period == 0):
            trainer.save(steps_done=done)
        if trainer.stopping:
            logger.info(f"Terminated after {done} steps. Add --resume to go on.")
            sys.exit(128 + signal.SIGTERM)


class SamplePredictions(HookBase):
    """Every TEST.SAMPLE_PERIOD steps, draws the batch's first image for TensorBoard."""

    def after_step(self) -> None:
        trainer = self.trainer
        if trainer.iter % trainer.cfg.TEST.SAMPLE_PERIOD:
            return
        sample = trainer.batch[0]
        with torch.no_grad(), trainer.computing():
            (predicted,) = trainer.network.eval().inference([sample], do_postprocess=False)
        trainer.network.train()
        pixels = sample["image"].permute(1, 2, 0).numpy()
        rgb = pixels[:, :, ::-1] if trainer.cfg.INPUT.FORMAT == "BGR" else pixels
        names = [name.replace("$", r"\$") for name in trainer.dataset.class_names]
        canvas = Visualizer(rgb, Metadata(thing_classes=names))
        drawn = canvas.draw_instance_predictions(predicted.to("cpu"))
        trainer.storage.put_image("self predictions", drawn.get_image().transpose(2, 0, 1))
