"""Detectron2's trainer, with exact resume, bfloat16, and any number of CPU or GPU processes."""

import logging
import math
import signal
import sys
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from detectron2.engine import DefaultTrainer, HookBase, SimpleTrainer, TrainerBase, hooks
from detectron2.utils import comm
from torch.nn.parallel import DistributedDataParallel

from ..common.distributed import on_termination, sum_over_processes
from ..common.errors import MISSHAPEN, InputError, listing, reading
from ..confounders.colliders import pair_mask
from ..data.loading import ModelInput
from ..kernels.precision import DTYPES, computing_in
from ..modeling.objectives import DroppedPairs
from ..weights import FINAL, Description, save_checkpoint
from .checkpoints import keep_checkpoint
from .feeds import feed_for
from .hooks import Checkpoints, ProgressBar, SamplePredictions, Warmup
from .optimizer import build_optimizer, load_moments, moments_by_name
from .resolving import training_precision
from .resuming import checked_identity, saved_state
from .run import Run
from .validation import validate

logger = logging.getLogger(__name__)

_LOG_PERIOD = 20


class _Step(NamedTuple):
    number: int
    values: torch.Tensor  # The losses and the accuracy, still on the device
    files: list[str]


class VCTrainer(DefaultTrainer):
    def __init__(self, run: Run) -> None:
        # DefaultTrainer.__init__ can wrap only a GPU model for several processes.
        TrainerBase.__init__(self)
        assert run.training is not None
        self.run, self.dataset, self.cfg = run, run.training, run.cfg
        cfg = self.cfg
        if cfg.SOLVER.IMS_PER_BATCH % comm.get_world_size():
            raise InputError("SOLVER.IMS_PER_BATCH must be a multiple of the number of processes.")
        saved = saved_state(run)
        self.identity = checked_identity(run, self.dataset, saved)
        self.start_iter, self.max_iter = saved.get("steps_done", 0), cfg.SOLVER.MAX_ITER
        self.precision = training_precision(cfg)
        self.stopping, self.signalled = False, 0  # The signal's number
        self._unread: list[_Step] = []
        self.batch: list[ModelInput] = []

        self.network = run.build_model()
        self.description = self._describe()
        self.warmup_steps = saved.get("warmup_steps", run.warmup_steps())
        self.dropped_pairs: DroppedPairs = saved.get("dropped_pairs", {})
        self.network.roi_heads.prior_correction.set_counts(self.description.class_counts)
        self.feed = feed_for(self.network, cfg)
        self.feed.prepare(self.dataset, run.validation)
        model = self.feed.model
        if comm.get_world_size() > 1:
            model = DistributedDataParallel(model, broadcast_buffers=False)
        optimizer = self.build_optimizer(cfg, model=self.network)
        self._trainer = SimpleTrainer(model, [], optimizer)
        self.scheduler = self.build_lr_scheduler(cfg, optimizer)
        if saved:
            self._restore_optimizer(saved["optimizer"])
        self._batches = self.feed.training_batches(self.dataset, self.start_iter)
        self.register_hooks(self.build_hooks())

    build_optimizer = staticmethod(build_optimizer)

    def build_hooks(self) -> list[HookBase | None]:
        main = comm.is_main_process()
        score = partial(validate, self.run, self.feed, self.description.class_counts)
        return [
            Warmup(),
            hooks.IterationTimer(),
            hooks.LRScheduler(),
            ProgressBar() if main and sys.stderr.isatty() else None,
            Checkpoints(),
            SamplePredictions() if main and self.cfg.TEST.SAMPLE_PERIOD > 0 else None,
            hooks.EvalHook(self.cfg.TEST.EVAL_PERIOD, score),
            hooks.PeriodicWriter(self.build_writers(), _LOG_PERIOD) if main else None,
        ]

    def computing(self) -> AbstractContextManager[None]:
        return computing_in(DTYPES[self.precision], self.network.device)

    def train(self) -> None:
        with on_termination(self._on_signal):
            try:
                super().train()
            finally:
                del self._batches  # Stops the loader's workers.

    def _on_signal(self, number: int, _: object) -> None:
        if number == self.signalled == signal.SIGINT:
            raise KeyboardInterrupt  # A second Ctrl-C does not wait for the step.
        self.signalled = self.signalled or number

    def run_step(self) -> None:
        self.batch = self._next_batch()
        for image in self.batch:
            if (dropped := self.dropped_pairs.get(image["image_id"])) is not None:
                image["instances"].pair_mask = pair_mask(dropped, len(image["instances"]))
        # Dropout and the like, in other projects' backbones, then resume exactly too.
        seed = hash((self.cfg.SEED, self.iter, comm.get_rank())) % 2**63
        # `torch.manual_seed` would format a traceback for each kind of device that is absent.
        torch.default_generator.manual_seed(seed)
        if self.network.device.type == "cuda":
            torch.cuda.manual_seed(seed)
        with self.computing():
            losses = self.model(self.batch)
        self.optimizer.zero_grad()
        with computing_in(torch.float32, self.network.device):
            sum(losses.values()).backward()
        self._record(losses)
        self.optimizer.step()

    def _next_batch(self) -> list[ModelInput]:
        try:
            return next(self._batches)
        except InputError as error:
            # Every file was sound at the start. Going on without one would hide a lost disk.
            self.save(steps_done=self.iter)
            raise InputError(
                f"{error}\nThen add --resume, to go on from the last checkpoint."
            ) from error

    def _record(self, losses: dict[str, torch.Tensor]) -> None:
        """Reading a loss waits for the device, so a GPU's are read only when they are logged."""
        values = torch.stack([*losses.values(), self.network.roi_heads.batch_accuracy]).detach()
        self._unread.append(_Step(self.iter, values, [image["file_name"] for image in self.batch]))
        done, is_alone = self.iter + 1, comm.get_world_size() == 1
        is_due = done % _LOG_PERIOD == 0 or done == self.max_iter or (self.signalled and is_alone)
        if is_due or values.is_cpu:
            self._read_losses(list(losses))

    def _read_losses(self, names: list[str]) -> None:
        """One exchange, through which all processes also agree on when to stop."""
        steps, self._unread = self._unread, []
        own = F.pad(torch.stack([step.values for step in steps]), (0, 1), value=self.signalled)
        totals = (sum_over_processes(own) / comm.get_world_size()).tolist()
        for step, (*values, accuracy, signalled) in zip(steps, totals, strict=True):
            if not math.isfinite(sum(values)):
                files = listing(sum(comm.all_gather(step.files), []), 16)
                raise self._diverged(f"The loss is not finite on:{files}", step.number)
            self.stopping = signalled > 0
            named = dict(zip(names, values, strict=True))
            self.storage.put_scalars(**named, total_loss=sum(values), self_accuracy=accuracy)

    def _diverged(self, symptom: str, step: int) -> InputError:
        solver = self.cfg.SOLVER
        return InputError(
            f"Training diverged at step {step}. {symptom}\nThe likely cause is the learning "
            f"rate, {solver.BASE_LR:g} for a batch of {solver.IMS_PER_BATCH}. Lower SOLVER.BASE_LR "
            "and add --resume: the checkpoints written so far are sound."
        )

    def save(self, steps_done: int) -> None:
        if not torch.stack([part.isfinite().all() for part in self.network.parameters()]).all():
            raise self._diverged("The weights are not finite.", self.iter)
        if not comm.is_main_process() or steps_done == 0:
            return
        state = {
            "steps_done": steps_done,
            "warmup_steps": self.warmup_steps,
            "identity": self.identity,
            "dropped_pairs": self.dropped_pairs,
            "optimizer": moments_by_name(self.optimizer, self.network),
        }
        name = FINAL if steps_done == self.max_iter else f"model_{steps_done - 1:07d}.pth"
        keep_checkpoint(
            Path(self.cfg.OUTPUT_DIR),
            name,
            lambda path: save_checkpoint(
                path, self.network, self.description, state, self.run.tables
            ),
            self.cfg.SOLVER.CHECKPOINTS_KEPT,
        )
        logger.info(f"Saved {Path(self.cfg.OUTPUT_DIR, name)}")

    def _describe(self) -> Description:
        earlier = self.run.weights.description if self.run.weights else None
        keys = [*(earlier.trained_on if earlier else ()), *(one.key for one in self.dataset.images)]
        contents = {image.content for image in self.dataset.images}
        return Description.of(
            self.cfg,
            self.dataset.class_names,
            class_counts=self.dataset.class_counts().tolist(),
            trained_on=list(dict.fromkeys(keys)),
            trained_on_contents=sorted(
                contents.union(earlier.trained_on_contents if earlier else ())
            ),
        )

    def _restore_optimizer(self, moments: dict[str, Any]) -> None:
        """Moments come from the checkpoint, and rates from the config, which may lower them."""
        remedy = "Give the checkpoint as --weights, with another --output."
        with reading(f"The optimizer's state in {self.cfg.OUTPUT_DIR}", remedy, *MISSHAPEN):
            load_moments(self.optimizer, self.network, moments)
        self.scheduler.last_epoch = min(self.start_iter, self.max_iter - 1)
        for group, rate in zip(self.optimizer.param_groups, self.scheduler.get_lr(), strict=True):
            group["lr"] = rate
