"""The figures of docs/results.md on counting, on NCC and on the generated scenes.

python -m benchmarks.causality counting|ncc|scenes|crowded [--data DIR]
"""

import argparse
import gzip
import json
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from detectron2.data.datasets.builtin_meta import COCO_CATEGORIES
from PIL import Image

from vc_rcnn_d2 import FeatureExtractor
from vc_rcnn_d2.analysis.demo import generate, train_on_scenes
from vc_rcnn_d2.analysis.figures import pair_figures
from vc_rcnn_d2.analysis.inspection import Inspection, inspect
from vc_rcnn_d2.common.figures import png
from vc_rcnn_d2.common.files import read_json
from vc_rcnn_d2.common.intervals import seed_interval
from vc_rcnn_d2.config import load_config
from vc_rcnn_d2.confounders.counting import intervene
from vc_rcnn_d2.confounders.ncc import train_ncc
from vc_rcnn_d2.data.datasets import Dataset, LabelledImage
from vc_rcnn_d2.data.scenes import CLASSES
from vc_rcnn_d2.training import plan_run, train

from .data import add_argument, located

SEEDS = range(3)


def peak_gb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def counting(data: Path, folder: Path) -> None:
    things = [category for category in COCO_CATEGORIES if category["isthing"]]
    numbers = {category["id"]: place for place, category in enumerate(things)}
    with gzip.open(located(data, "coco-train2017-labels.jsonl.gz")) as lines:
        labels = [[numbers[one] for one in json.loads(line)["category_ids"]] for line in lines]
    started = time.perf_counter()
    effects = intervene(labels, [category["name"] for category in things])
    print(f"{len(labels)} COCO images: {time.perf_counter() - started:.2f} s")
    print(effects.pair("toilet", "person"))
    Path("output").mkdir(exist_ok=True)
    for kind, figure in pair_figures(effects, "toilet", "person").items():
        Path(f"output/toilet-person-{kind}.png").write_bytes(png(figure))

    zipf = 1 / np.arange(1, 1204)
    labels = np.random.default_rng(0).choice(1203, (100_000, 12), p=zipf / zipf.sum()).tolist()
    started = time.perf_counter()
    intervene(labels, [str(number) for number in range(1203)]).write_csv(folder / "effects.csv")
    print(f"1,203 classes, to CSV: {time.perf_counter() - started:.1f} s, {peak_gb():.1f} GB")


def ncc(data: Path, folder: Path) -> None:
    pairs = []
    for line in located(data, "tuebingen/pairmeta.txt").read_text().splitlines():
        name, *ends, weight = line.split()
        if ends[0] == ends[1] and ends[2] == ends[3]:
            columns = int(ends[0]) - 1, int(ends[2]) - 1
            values = np.loadtxt(data / f"tuebingen/pair{name}.txt", usecols=columns)
            pairs.append((torch.tensor(values.T[:, None]), float(weight)))
    scores = []
    for seed in SEEDS:
        started = time.perf_counter()
        network, synthetic = train_ncc(seed)
        right = [bool(network.causation(x, y) > network.causation(y, x)) for (x, y), _ in pairs]
        scores.append(100 * np.average(right, weights=[weight for _, weight in pairs]))
        seconds = time.perf_counter() - started
        print(
            f"seed {seed}: {seconds:.0f} s, synthetic {synthetic:.1%}, Tübingen {scores[-1]:.1f}%"
        )
    print(f"Weighted accuracy on {len(pairs)} pairs: {seed_interval(scores)}")


def context_by_class(inspections: list[Inspection]) -> np.ndarray:
    """(N, N): the mean prediction of a neighbour's class, by the true class of x."""
    context = np.concatenate([one.context["Predicts"] for one in inspections])
    classes = np.concatenate([one.image.classes for one in inspections])
    return np.stack([context[classes == number].mean(0) for number in range(context.shape[1])])


def scenes(data: Path, folder: Path) -> None:
    """How much more a boat predicts a neighbour than a tree does, which tells nothing."""
    datasets, lines = generate(folder), []
    images = [image for image in datasets[1].images if len(image.boxes)]
    boat, tree = CLASSES.index("boat"), CLASSES.index("tree")
    for context in ("correlation", "intervention"):
        tables, losses = [], []
        for seed in SEEDS:
            run = folder / f"{context}{seed}"
            train_on_scenes(datasets, run, ["MODEL.VC.CONTEXT", context, "SEED", str(seed)])
            extractor = FeatureExtractor.from_checkpoint(run / "model_final.pth")
            tables.append(context_by_class(inspect(extractor, images)))
            losses.append(read_json(run / "results.json")["context"]["log_loss"])
        lines.append(f"{context}: log-loss {seed_interval(losses, digits=2)}")
        for name in ("gull", "anchor"):
            given_boat, given_tree = np.array(tables)[:, [boat, tree], CLASSES.index(name)].T
            lines.append(
                f"  {name}: from a boat {seed_interval(given_boat, digits=3)}, "
                f"from a tree {seed_interval(given_tree, digits=3)}"
            )
    print(*lines, sep="\n")


def crowded(data: Path, folder: Path) -> None:
    """The paper's R-101 for one step on an 800 × 1067 image with 800 boxes of 1,203 classes."""
    random = np.random.default_rng(0)
    Image.new("RGB", (640, 480), "grey").save(folder / "image.jpg")
    corners = random.uniform(0, [500, 340], (800, 2))
    boxes = np.hstack([corners, corners + random.uniform(5, 140, (800, 2))]).astype(np.float32)
    image = LabelledImage(
        "1", f"{folder}/image.jpg", (640, 480), boxes, random.integers(1203, size=800)
    )
    options = ["MODEL.WEIGHTS", "", "SOLVER.IMS_PER_BATCH", "1", "SOLVER.MAX_ITER", "2"]
    options += ["MODEL.PIXEL_STD", "[1e6, 1e6, 1e6]", "DATALOADER.NUM_WORKERS", "0"]
    cfg = load_config("vc_R_101_FPN.yaml", [*options, "OUTPUT_DIR", str(folder)])
    train(plan_run(cfg, Dataset("crowded", list(map(str, range(1203))), [image])), brief=True)
    print(f"Peak memory: {peak_gb():.2f} GB")


if __name__ == "__main__":
    cases = {case.__name__: case for case in (counting, ncc, scenes, crowded)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=cases)
    add_argument(parser)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        cases[arguments.case](arguments.data, Path(scratch))
