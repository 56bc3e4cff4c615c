"""What happens between training steps."""

import logging
import signal
import sys
from collections.abc import Iterator

import numpy as np
import torch
from detectron2.data import Metadata
from detectron2.engine import HookBase
from detectron2.utils.visualizer import Visualizer
from tqdm import tqdm

from ..common.distributed import on_termination
from ..data.loading import load_one
from ..modeling import TrainingData

logger = logging.getLogger(__name__)


class Warmup(HookBase):
    """Trains the self predictor alone at first, and then lets the objective prepare itself."""

    def before_step(self) -> None:
        trainer = self.trainer
        heads, dataset = trainer.network.roi_heads, trainer.dataset
        heads.warming_up = trainer.iter < trainer.warmup_steps
        if trainer.iter == trainer.warmup_steps:
            self._saved, classes = False, [image.classes for image in dataset.images]
            data = TrainingData(dataset.class_names, classes, self._features, trainer.run.tables)
            trainer.dropped_pairs = heads.context_predictor.prepare(data)

    def _features(self) -> Iterator[tuple[int, np.ndarray]]:
        trainer = self.trainer
        # A pass may outlast a cluster's notice, so save now and let a signal end it.
        if not self._saved:
            trainer.save(steps_done=trainer.iter)
            self._saved = True
        with on_termination(signal.SIG_DFL):
            yield from trainer.feed.features(trainer.dataset)


class Checkpoints(HookBase):
    """Saves periodically, at the end, and when the process is asked to terminate."""

    def after_step(self) -> None:
        trainer = self.trainer
        done, period = trainer.iter + 1, trainer.cfg.SOLVER.CHECKPOINT_PERIOD
        if trainer.stopping or done == trainer.max_iter or (period > 0 and done % period == 0):
            trainer.save(steps_done=done)
        if trainer.stopping:
            logger.warning(f"Stopped after {done} steps, and saved. Add --resume to go on.")
            sys.exit(128 + (trainer.signalled or signal.SIGTERM))


class ProgressBar(HookBase):
    """On a terminal, it stands in for Detectron2's line at every twentieth step."""

    def before_train(self) -> None:
        trainer = self.trainer
        self._bar = tqdm(
            None, "training", trainer.max_iter, initial=trainer.start_iter, unit="step"
        )

    def after_step(self) -> None:
        if loss := self.trainer.storage.histories().get("total_loss"):
            self._bar.set_postfix_str(f"loss {loss.median(20):.3f}", refresh=False)
        self._bar.update()
        if self.trainer.stopping or self._bar.n == self._bar.total:
            self._bar.close()

    def after_train(self) -> None:
        self._bar.close()


class SamplePredictions(HookBase):
    """Every TEST.SAMPLE_PERIOD steps, draws the batch's first image for TensorBoard."""

    def after_step(self) -> None:
        trainer = self.trainer
        if trainer.iter % trainer.cfg.TEST.SAMPLE_PERIOD:
            return
        image = trainer.dataset.images[trainer.batch[0]["image_id"]]
        sample = load_one(image, trainer.cfg)
        with torch.no_grad(), trainer.computing():
            (predicted,) = trainer.network.eval().inference([sample], do_postprocess=False)
        trainer.network.train()
        pixels = sample["image"].permute(1, 2, 0).numpy()
        rgb = pixels[:, :, ::-1] if trainer.cfg.INPUT.FORMAT == "BGR" else pixels
        names = [name.replace("$", r"\$") for name in trainer.dataset.class_names]
        canvas = Visualizer(rgb, Metadata(thing_classes=names))
        drawn = canvas.draw_instance_predictions(predicted.to("cpu"))
        trainer.storage.put_image("self predictions", drawn.get_image().transpose(2, 0, 1))
