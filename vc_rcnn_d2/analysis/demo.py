"""The whole main job, on generated scenes."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..common.errors import InputError
from ..common.files import read_json
from ..common.intervals import table
from ..config import RECIPES, load_config
from ..confounders.counting import intervene
from ..confounders.tables import Tables
from ..data import scenes
from ..data.datasets import Dataset, load_dataset
from ..extraction import FeatureExtractor
from ..extraction.job import Extraction
from ..training import plan_run, train
from ..weights import FINAL
from .report import write_report

_MARK = ".demo"
_LABELLED_SCENES = 20_000  # The tables need no pictures, so they can come from many more.


def generate(folder: Path, training_scenes: int = 1500) -> list[Dataset]:
    """The training and the validation scenes."""
    sizes = {"train": training_scenes, "val": max(training_scenes // 5, 20)}
    return [
        load_dataset(scenes.write_scenes(folder / split, count, seed), [folder / split / "images"])
        for seed, (split, count) in enumerate(sizes.items())
    ]


def scene_tables() -> Tables:
    random = np.random.default_rng(99)
    labels = [
        map(scenes.CLASSES.index, scenes.GRAPH.sample(random)) for _ in range(_LABELLED_SCENES)
    ]
    return intervene(labels, scenes.CLASSES).tables(scenes.CLASSES)


def predicted_effects(weights: Path, dataset: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """From pixels: `predict`'s observed and intervened, averaged over each true class's boxes."""
    extractor = FeatureExtractor.from_checkpoint(weights)
    answers = [extractor.predict(image.path, image.boxes) for image in dataset.images]
    classes = np.concatenate([image.classes for image in dataset.images])
    means = (
        np.eye(len(dataset.class_names))[:, classes] / dataset.class_counts().clip(min=1)[:, None]
    )
    observed, intervened = zip(*((one.observed, one.intervened) for one in answers), strict=True)
    return means @ np.concatenate(observed), means @ np.concatenate(intervened)


def train_on_scenes(datasets: Sequence[Dataset], run: Path, options: Sequence[str] = ()) -> None:
    cfg = load_config(RECIPES / "vc_R_18_FPN_scenes.yaml", options)
    cfg.OUTPUT_DIR = str(run)
    train(plan_run(cfg, datasets[0], datasets[1:], resume=True, tables=scene_tables()), brief=True)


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
    write_report(run, training, validation, page, scenes.GRAPH)

    results = read_json(run / "results.json")
    tables = *predicted_effects(run / FINAL, validation), scenes.GRAPH.true_effects()
    rows = [
        {"X": x, "Y": y}
        | {
            heading: f"{own[scenes.CLASSES.index(x), scenes.CLASSES.index(y)]:.2f}"
            for heading, own in zip(("observed", "intervened", "true"), tables, strict=True)
        }
        for x, y in scenes.TELLING_PAIRS
    ]
    example = features / f"{max(validation.images, key=lambda image: len(image.boxes)).key}.npy"
    return f"""
Shown a box of X in {done} scenes that it has not seen, the model gives these chances of Y:

{table(rows)}

Gulls only share the boats' lighthouse, so they fall to their usual chance. Anchors stay.
It names {results["self"]["top1"]:.1f}% of the boxes rightly.

Model     {run / FINAL}
Features  {features}/<id>.npy; {example.name} is float32 {np.load(example).shape}
Report    {page}"""
