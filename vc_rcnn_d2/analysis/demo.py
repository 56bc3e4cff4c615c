"""The whole main job, on generated scenes."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..common.errors import InputError
from ..common.files import read_json
from ..config import RECIPES, load_config
from ..confounders.counting import intervene
from ..data import scenes
from ..data.datasets import Dataset, load_dataset
from ..extraction.job import Extraction
from ..training import plan_run, train
from ..training.checkpoints import FINAL
from .report import write_report

_MARK = ".demo"


def generate(folder: Path, training_scenes: int = 1500) -> list[Dataset]:
    """The training and the validation scenes."""
    sizes = {"train": training_scenes, "val": max(training_scenes // 5, 20)}
    return [
        load_dataset(scenes.write_scenes(folder / split, count, seed), [folder / split / "images"])
        for seed, (split, count) in enumerate(sizes.items())
    ]


def train_on_scenes(datasets: Sequence[Dataset], run: Path, options: Sequence[str] = ()) -> None:
    cfg = load_config(RECIPES / "vc_R_18_FPN_scenes.yaml", options)
    cfg.OUTPUT_DIR = str(run)
    train(plan_run(cfg, datasets[0], datasets[1:], resume=True), brief=True)


def run_demo(folder: Path, training_scenes: int, options: Sequence[str] = ()) -> str:
    """Returns what to tell the user. A second call takes up what the first left."""
    if folder.exists() and any(folder.iterdir()) and not (folder / _MARK).exists():
        raise InputError(f"{folder} holds other files. Give another --output.")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MARK).touch()
    run, features, page = folder / "run", folder / "features", folder / "report.html"

    print("1/4 Drawing scenes. A lighthouse attracts boats and gulls; boats bring anchors.")
    training, validation = generate(folder, training_scenes)
    print("2/4 Training: a warm-up, the confounder dictionary, then the full loss.")
    train_on_scenes([training, validation], run, options)
    print("3/4 Extracting the validation boxes' features.")
    val = folder / "val"
    extraction = Extraction(str(run / FINAL), [val / "images"], features, [val / "instances.json"])
    done = extraction.run().done
    print("4/4 Writing the report.")
    write_report(run, training, validation, page)

    results = read_json(run / "results.json")
    labels = (image.classes for image in training.images)
    effects = intervene(labels, training.class_names, ["lighthouse"])
    gull, anchor = effects.pair("boat", "gull"), effects.pair("boat", "anchor")
    frequencies = effects.together.diagonal() / len(training.images)
    shares = dict(zip(training.class_names, frequencies, strict=True))
    example = features / f"{max(validation.images, key=lambda image: len(image.boxes)).key}.npy"
    context = defaultdict(lambda: np.nan, results.get("context", {}))
    return f"""
On {done} scenes that it has not seen, the model
  names {results["self"]["top1"]:.1f}% of the boxes rightly, and
  predicts a box's neighbour with a log-loss of {context["log_loss"]:.2f} \
(the prior alone: {context["prior_log_loss"]:.2f}).
The neighbour's own feature queries the dictionary, so both boxes count: with the box shuffled the
log-loss is {context["x_shuffled"]:.2f}, and with the neighbour {context["y_shuffled"]:.2f}.

What the intervention does, counted from the labels with the lighthouse as confounder:
  P(gull | boat)   = {gull.p_observed:.2f}   P(gull | do(boat))   = {gull.p_intervened:.2f}   \
gulls are in {shares["gull"]:.2f} of all scenes: only correlated
  P(anchor | boat) = {anchor.p_observed:.2f}   P(anchor | do(boat)) = {anchor.p_intervened:.2f}   \
anchors are in {shares["anchor"]:.2f}: a true effect

Model     {run / FINAL}
Features  {features}/<id>.npy; {example.name} is float32 {np.load(example).shape}
Report    {page}"""
