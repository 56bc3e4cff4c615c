"""A training step, the dictionary pass and evaluation, beside the same heads on stock parts.

python -m benchmarks.training [--models 50 101] [--cases step dictionary evaluation]
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch
from detectron2.engine import SimpleTrainer
from detectron2.modeling.poolers import ROIPooler
from detectron2.solver import build_optimizer
from detectron2.utils.events import EventStorage

from vc_rcnn_d2.common.devices import default_device, reuse_freed_memory
from vc_rcnn_d2.config import load_config
from vc_rcnn_d2.confounders.class_means import class_means
from vc_rcnn_d2.data.datasets import Dataset, LabelledImage
from vc_rcnn_d2.data.images import image_size
from vc_rcnn_d2.data.loading import evaluation_loader, training_loader
from vc_rcnn_d2.kernels.precision import DTYPES, computing_in, native_precision
from vc_rcnn_d2.training import Run, VCTrainer, plan_run
from vc_rcnn_d2.training.evaluator import evaluate
from vc_rcnn_d2.training.feeds import Feed
from vc_rcnn_d2.weights import read_weights

from . import workload
from .race import Round, hardware, print_table, race

ON_GPU = torch.cuda.device_count() > 0
BATCH, STEPS, IMAGES = (8, 30, 480) if ON_GPU else (2, 2, 8)


def plan(photos: Path | None, checkpoint: Path, precision: str) -> Run:
    """The paper's recipe on seven boxes an image, at a rate too low to diverge."""
    depth = read_weights(checkpoint).description.config["MODEL"]["RESNETS"]["DEPTH"]
    settings = {
        "MODEL.WEIGHTS": str(checkpoint),
        "MODEL.RESNETS.DEPTH": depth,
        "SOLVER.IMS_PER_BATCH": BATCH,
        "SOLVER.BASE_LR": 1e-6,
        "SOLVER.PRECISION": "fp32" if precision == "stock" else precision,
        "DATALOADER.NUM_WORKERS": 8 if ON_GPU else 0,
        "OUTPUT_DIR": str(checkpoint.parent / precision),
        "SEED": 0,
    }
    if precision == "stock":
        settings["MODEL.BACKBONE.NAME"] = "build_resnet_fpn_backbone"
    else:
        reuse_freed_memory()
    cfg = load_config("vc_R_101_FPN.yaml", [word for pair in settings.items() for word in pair])
    images = []
    for number, file in enumerate(workload.photographs(photos)):
        boxes, classes = (
            workload.boxes_of(number, 7, size := image_size(file)),
            np.arange(7) + number,
        )
        images.append(LabelledImage(str(number), str(file), size, boxes, classes % 80))
    return plan_run(cfg, Dataset("photographs", list(map(str, range(80))), images))


def give_dictionary(model: torch.nn.Module) -> None:
    intervention = model.roi_heads.context_predictor.intervention
    intervention.dictionary.uniform_()
    intervention.prior.fill_(1 / len(intervention.prior))


def stock_model(run: Run) -> torch.nn.Module:
    model = run.build_model().to(memory_format=torch.contiguous_format)
    model.roi_heads.box_pooler = ROIPooler(7, (1 / 4, 1 / 8, 1 / 16, 1 / 32), 0, "ROIAlignV2")
    give_dictionary(model)
    return model


def step(run: Run, stock: bool) -> Round:
    if stock:
        model = stock_model(run)
        loader = training_loader(run.training, run.cfg)
        trainer = SimpleTrainer(model, loader, build_optimizer(run.cfg, model))
    else:
        trainer = VCTrainer(run)
        give_dictionary(trainer.network)

    def do_round(number: int) -> int:
        steps = STEPS * (3 if number < 0 else 1)
        with EventStorage() as trainer.storage:
            for step in range(steps):
                trainer.iter = step
                trainer.run_step()
        return steps * BATCH

    return do_round


def forward_only(run: Run, stock: bool, *, dictionary: bool) -> Round:
    model = (stock_model(run) if stock else run.build_model()).eval()
    give_dictionary(model)
    images = (run.training.images * IMAGES)[:IMAGES]
    part = Dataset("part", run.class_names, images)
    precision = run.cfg.SOLVER.PRECISION

    @torch.no_grad()
    def do_round(number: int) -> int:
        if dictionary and stock:
            sums = torch.zeros(len(run.class_names), 1024)
            for batch in evaluation_loader(part, run.cfg):
                features = model.inference(batch, do_postprocess=False)[0].features
                sums.index_add_(0, batch[0]["instances"].gt_classes, features.cpu())
        elif dictionary:
            classes = [image.classes for image in images]
            class_means(Feed(model, run.cfg).features(part), classes, run.class_names, 1024)
        elif stock:
            evaluate(Feed(model, run.cfg), part, ())
        else:
            with computing_in(DTYPES[precision], model.device):
                evaluate(Feed(model, run.cfg), part, ())
        return IMAGES

    return do_round


CASES = {
    "step": step,
    "dictionary": partial(forward_only, dictionary=True),
    "evaluation": partial(forward_only, dictionary=False),
}


def start(case: str, photos: Path | None, checkpoint: Path, precision: str) -> Round:
    return CASES[case](plan(photos, checkpoint, precision), precision == "stock")


def run_case(arguments: argparse.Namespace, model: str, case: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        checkpoint = Path(folder, "model.pth")
        title = workload.write_model(model, 800, checkpoint)
        precisions = ["stock", own := native_precision(torch.device(default_device()))]
        precisions += ["fp32"] * (case == "step" and own != "fp32" and not ON_GPU)
        build = partial(start, case, arguments.photos, checkpoint)
        results = race({one: partial(build, one) for one in precisions}, arguments.rounds)
    rows = [
        {
            "": "stock" if who == "stock" else f"ours, {who}",
            "ms an image": f"{1000 * result.median:.{2 if ON_GPU else 0}f}",
            "× stock": result.speed_against(results["stock"]),
            "peak MB": f"{result.peak_gpu_mb or result.peak_mb:.0f}",
        }
        for who, result in results.items()
    ]
    batch = f", batches of {BATCH}" * (case == "step")
    print_table(f"{title}, {case}{batch}; {hardware()}", rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    workload.add_arguments(parser)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.set_defaults(models=["50", "101"])
    arguments = parser.parse_args()
    for model, case in workload.pairings(arguments, "step"):
        run_case(arguments, model, case)


if __name__ == "__main__":
    main()
