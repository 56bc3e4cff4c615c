"""The figures of docs/results.md on effects from labels, on NCC and on generated scenes.

python -m benchmarks.causality labels|graphs|scenes|shift|ncc|crowded [--data DIR]
"""

import argparse
import resource
import tempfile
import time
from collections import defaultdict
from itertools import product
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from vc_rcnn_d2 import open_store
from vc_rcnn_d2.analysis.demo import generate, predicted_effects, scene_tables, train_on_scenes
from vc_rcnn_d2.analysis.probes import Labels, compare
from vc_rcnn_d2.common.intervals import seed_table, table
from vc_rcnn_d2.config import load_config
from vc_rcnn_d2.confounders.colliders import collider_scores
from vc_rcnn_d2.confounders.counting import intervene
from vc_rcnn_d2.confounders.graphs import Graph, random_graph
from vc_rcnn_d2.confounders.ncc import train_ncc
from vc_rcnn_d2.confounders.synthetic_pairs import cause, mechanism
from vc_rcnn_d2.confounders.tables import Tables
from vc_rcnn_d2.data.datasets import Dataset, LabelledImage, concatenate, load_dataset
from vc_rcnn_d2.data.scenes import CLASSES, GRAPH, REVERSED, write_scenes
from vc_rcnn_d2.modeling import register_objective
from vc_rcnn_d2.modeling.objectives.backdoor import Backdoor
from vc_rcnn_d2.training import plan_run, train

from .cached import cached_store
from .data import add_argument, located

SEEDS = range(3)


def peak_gb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def labels(data: Path, folder: Path) -> None:
    store = open_store(located(data, "coco-train2017-labels.jsonl.gz"))
    sets = [classes.tolist() for classes in store.classes(store.class_names).values()]
    started = time.perf_counter()
    effects = intervene(sets, store.class_names)
    print(f"{len(sets)} COCO images: {time.perf_counter() - started:.1f} s")
    heuristic, rates = (
        intervene(sets, store.class_names, heuristic=True),
        effects.together.diagonal() / len(sets),
    )
    for x, y in [
        ("keyboard", "chair"),
        ("keyboard", "mouse"),
        ("skis", "person"),
        ("toilet", "person"),
    ]:
        pair, (low, high) = effects.pair(x, y), effects.interval(x, y)
        print(
            f"{x}, {y}: usually {rates[store.class_names.index(y)]:.2f}, "
            f"observed {pair.p_observed:.2f}, "
            f"adjusted {pair.p_intervened:.2f} [{low:.2f}, {high:.2f}], "
            f"heuristic {heuristic.pair(x, y).p_intervened:.2f}"
        )

    zipf = 1 / np.arange(1, 1204)
    sets = np.random.default_rng(0).choice(1203, (100_000, 12), p=zipf / zipf.sum()).tolist()
    started = time.perf_counter()
    intervene(sets, [str(number) for number in range(1203)]).write_csv(folder / "effects.csv")
    print(f"1,203 classes, to CSV: {time.perf_counter() - started:.0f} s, {peak_gb():.1f} GB")


def worst_error(graph: Graph, estimates: np.ndarray) -> str:
    pairs = np.array([[graph.can_be_adjusted(x, y) for y in graph.names] for x in graph.names])
    return f"{np.abs(estimates - graph.true_effects())[pairs].max():.3f} on {pairs.sum()} pairs"


def print_pairs(estimates: np.ndarray) -> None:
    truth, rows = GRAPH.true_effects(), []
    for x, name in enumerate(CLASSES):
        cells = {
            other: f"{estimates[x, y]:.2f} / {truth[x, y]:.2f}" for y, other in enumerate(CLASSES)
        }
        cells |= {y: f"{cells[y]} †" for y in CLASSES if not GRAPH.can_be_adjusted(name, y)}
        cells[name] = ""
        rows.append({"X": name} | cells)
    print(table(rows))


def graphs(data: Path, folder: Path) -> None:
    """The largest error from 20,000 label sets, on the scenes and on fresh random graphs."""
    print_pairs(scene_tables().intervened)
    print(f"The scenes: {worst_error(GRAPH, scene_tables().intervened)}")
    for seed, confounders in enumerate((1, 2, 2, 3, 3), 100):
        graph = random_graph(random := np.random.default_rng(seed), confounders)
        sets = [[*map(graph.names.index, graph.sample(random))] for _ in range(20_000)]
        effects = intervene(sets, graph.names)
        errors = (worst_error(graph, one) for one in (effects.p_intervened, effects.p_observed))
        print("{} confounder(s): adjusted {}; observed {}".format(confounders, *errors))


def scenes(data: Path, folder: Path) -> None:
    """`predict` from pixels, with the demo's recipe."""
    datasets = generate(folder)
    train_on_scenes(datasets, folder / "run")
    _, intervened = predicted_effects(folder / "run/model_final.pth", datasets[1])
    print(f"From pixels: {worst_error(GRAPH, intervened)}")


@register_objective("observed")
class Observed(Backdoor):
    """The control for `backdoor`: class-level targets, with no adjustment."""

    def table(self, tables: Tables) -> np.ndarray:
        return tables.observed


def shift(data: Path, folder: Path) -> None:
    """Heads and probes learn on hard confounded scenes, and are scored on reversed ones."""
    splits = {"train": (1500, GRAPH), "same": (700, GRAPH), "reversed": (700, REVERSED)}
    files = [
        write_scenes(folder / name, count, seed, graph, hard=True)
        for seed, (name, (count, graph)) in enumerate(splits.items())
    ]
    datasets, runs = [load_dataset(file, [file.parent]) for file in files], defaultdict(list)
    sizes = [f"INPUT.{end}_SIZE_TEST" for end in ("MIN", "MAX")]
    options = [
        *(word for key in sizes for word in (key, 126)),
        "INPUT.VIEWS",
        1,
        "TEST.SAMPLE_PERIOD",
        0,
    ]
    training, *tests = (Labels.of(open_store(file), CLASSES) for file in files)
    for seed, objective in product(
        SEEDS, ["none", "correlation", "intervention", "presence", "observed", "backdoor"]
    ):
        own = [
            "MODEL.VC.CONTEXT",
            objective,
            "SEED",
            seed,
            "OUTPUT_DIR",
            f"{folder}/{objective}{seed}",
        ]
        run = plan_run(
            load_config("vc_dinov2_S.yaml", options + own), datasets[0], tables=scene_tables()
        )
        train(run, brief=True)
        stores = {objective: cached_store(run.cfg, concatenate(datasets))}
        if objective == "none":
            stores["bare trunk"] = cached_store(run.cfg, concatenate(datasets), "trunk")
        same, turned = (compare(stores, training, test, resamples=0) for test in tests)
        for name in stores:
            scores = {"same links": same[name].own_class[0], "reversed": turned[name].own_class[0]}
            runs[name].append(scores | {"drop": scores["same links"] - scores["reversed"]})
    print(seed_table(runs, ["same links", "reversed", "drop"], "reversed", "none"))


def planted(random, collider):
    """Two features and one dictionary entry: x → z ← y, or x ← z → y."""

    def noise():
        return 0.3 * random.normal(size=1024)

    if collider:
        x, y = cause(random, 1024), cause(random, 1024)
        z = mechanism(random, x) + mechanism(random, y) + noise()
    else:
        z = cause(random, 1024)
        x, y = mechanism(random, z) + noise(), mechanism(random, z) + noise()
    return torch.tensor(np.stack([x, y])), torch.tensor(z[None])


def ncc(data: Path, folder: Path) -> None:
    pairs = []
    for line in located(data, "tuebingen/pairmeta.txt").read_text().splitlines():
        name, *ends, weight = line.split()
        if ends[0] == ends[1] and ends[2] == ends[3]:
            columns = int(ends[0]) - 1, int(ends[2]) - 1
            values = np.loadtxt(data / f"tuebingen/pair{name}.txt", usecols=columns)
            pairs.append((torch.tensor(values.T[:, None]), float(weight)))
    network, synthetic = train_ncc(0)
    right = [bool(network.causation(x, y) > 0.5) for (x, y), _ in pairs]
    real = np.average(right, weights=[weight for _, weight in pairs])
    print(f"{synthetic:.1%} on synthetic pairs, {real:.1%} on {len(pairs)} Tübingen pairs")
    random = np.random.default_rng(1)
    colliders, confounders = (
        np.array([collider_scores(network, *planted(random, kind))[0, 1] for _ in range(200)])
        for kind in (True, False)
    )
    print(f"A collider outranks a confounder in {(colliders[:, None] > confounders).mean():.0%}")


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
    cases = {case.__name__: case for case in (labels, graphs, scenes, shift, ncc, crowded)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=cases)
    add_argument(parser)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        cases[arguments.case](arguments.data, Path(scratch))
