"""A recipe under each objective, beside the bare trunk and an untrained head.

python -m benchmarks.objectives [--held-out] [--seeds 0 1 2] [--rows ...] [KEY VALUE ...]

Finished work is kept in --output, and parts may run side by side. --held-out scores on a fifth of
the training split, for choosing settings; the validation split is for the report alone.
"""

import argparse
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
from detectron2.config import CfgNode

from vc_rcnn_d2 import open_store
from vc_rcnn_d2.analysis.probes import Labels, compare
from vc_rcnn_d2.common.devices import reuse_freed_memory
from vc_rcnn_d2.common.files import read_json, write_json
from vc_rcnn_d2.common.intervals import seed_table
from vc_rcnn_d2.config import load_config
from vc_rcnn_d2.data.datasets import Dataset, concatenate, load_dataset
from vc_rcnn_d2.downstream.captioning import Captioning, read_captions
from vc_rcnn_d2.downstream.comparison import Comparison
from vc_rcnn_d2.downstream.hallucination import Chair
from vc_rcnn_d2.downstream.presets import PRESETS
from vc_rcnn_d2.downstream.settings import SETTINGS
from vc_rcnn_d2.downstream.vqa import Answering, read_questions
from vc_rcnn_d2.stores import Store
from vc_rcnn_d2.stores.keys import scattered
from vc_rcnn_d2.training import plan_run, train
from vc_rcnn_d2.training.tables import tables_from

from .cached import cached_store
from .data import add_argument, located

OBJECTIVES = ["none", "correlation", "intervention", "presence", "backdoor"]
# Each row's objective, its head, and what the downstream model sees. None is the recipe's own.
ROWS = {
    "trunk": (None, "trunk", "obj"),
    "untrained": (None, "untrained", "vc"),
    **{name: (name, "trained", "vc") for name in OBJECTIVES},
    "alone": (None, "trained", "only-vc"),
    "blind": (None, "trunk", "blind"),
}
SHOTS, DRAWS = 5, 30


class Study:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments, self.folder = arguments, located(arguments.data, "coco-mini")
        self.splits = "train", "train" if arguments.held_out else "val"
        files = [self.folder / f"instances_{split}.json" for split in self.splits]
        self.sources = list(map(open_store, files))
        self.datasets = [load_dataset(file, [self.folder / "images"]) for file in files]
        if arguments.held_out:
            held = set(scattered(self.sources[0].names)[::5])
            self.datasets = [
                replace(whole, images=[one for one in whole.images if (one.key in held) == is_test])
                for is_test, whole in enumerate(self.datasets)
            ]
        self.names, self.everything = self.datasets[0].class_names, concatenate(self.datasets)

    @cached_property
    def tables(self):
        labels = located(self.arguments.data, "coco-train2017-labels.jsonl.gz")
        return tables_from(labels, self.names, self.datasets[1:], ())

    def trained(self, objective: str | None, seed: int, training: Dataset | None = None) -> CfgNode:
        cfg = load_config(self.arguments.recipe, self.arguments.opts)
        cfg.SEED, cfg.MODEL.VC.CONTEXT = seed, objective or cfg.MODEL.VC.CONTEXT
        name = f"{cfg.MODEL.VC.CONTEXT}-seed{seed}{'-fewer-classes' * bool(training)}"
        cfg.OUTPUT_DIR = str(self.arguments.output / name)
        if not Path(cfg.OUTPUT_DIR, "model_final.pth").exists():
            tables, validation = (None, []) if training else (self.tables, self.datasets[1:])
            train(plan_run(cfg, training or self.datasets[0], validation, True, tables), brief=True)
        return load_config(Path(cfg.OUTPUT_DIR, "config.yaml"))

    def scores(self, row: str, seed: int) -> dict[str, float]:
        objective, head, setting = ROWS[row]
        model, scores = self.arguments.model, {}
        kept = self.arguments.output / "scores" / f"{row}-seed{seed}-{model}.json"
        if kept.exists():
            return read_json(kept)
        cfg = self.trained(objective, seed)
        ours = cached_store(cfg, self.everything, head)
        if model == "probes":
            scores = self._probes(ours)
            if head == "trained":
                scores |= read_json(Path(cfg.OUTPUT_DIR, "results.json"))["self"]
        elif model == "five-shot":
            scores = self._five_shot(objective, seed, head)
        else:
            task, chair = self._task(model)
            stores = {"vc": ours}
            if "obj" in SETTINGS[setting].needs:
                stores["obj"] = cached_store(cfg, self.everything, "trunk")
            scores = Comparison(task, model, stores, kept.with_suffix(""), chair).scores(
                setting, seed
            )
        write_json(kept, scores)
        return scores

    def _probes(self, store: Store) -> dict[str, float]:
        splits = []
        for source, dataset in zip(self.sources, self.datasets, strict=True):
            labels = Labels.of(source, self.names)
            splits.append(labels.only([one.key for one in dataset.images if len(one.boxes)]))
        own = compare({"": store}, *splits, resamples=0)[""]
        gap = own.accompanied[0] - own.alone[0]
        return {"probe top-1": own.own_class[0], "shift gap": gap, "context mAP": own.context[0]}

    def _five_shot(self, objective: str | None, seed: int, head: str) -> dict[str, float]:
        """Every fourth class is never taught, and is told by the nearest mean of five boxes."""
        novel, random = np.arange(3, len(self.names), 4), np.random.default_rng(0)
        images = [
            one.renumbered(np.where(np.isin(one.classes, novel), -1, one.classes))
            for one in self.datasets[0].images
        ]
        cfg = self.trained(objective, seed, replace(self.datasets[0], images=images))
        store = cached_store(cfg, self.everything, head)
        (known, labels), (asked, truth) = (_rows(store, one) for one in self.datasets)
        mean, spread = known.mean(0), known.std(0) + 0.1 * known.std(0).mean()
        known, asked = (known - mean) / spread, (asked - mean) / spread
        accuracies = []
        for _ in range(DRAWS):
            centres = np.stack(
                [random.choice(known[labels == one], SHOTS, False).mean(0) for one in novel]
            )
            guesses = novel[(asked @ centres.T / np.linalg.norm(centres, axis=1)).argmax(1)]
            accuracies += [(guesses[truth == one] == one).mean() for one in novel if one in truth]
        return {"five-shot": 100 * float(np.mean(accuracies))}

    def _task(self, model: str):
        is_vqa, texts = model in ("updown-vqa", "mcan"), []
        for split, dataset in zip(self.splits, self.datasets, strict=True):
            kinds = ("questions", "answers") if is_vqa else ("captions",)
            files = [self.folder / f"{kind}_{split}.json" for kind in kinds]
            found = read_questions(files) if is_vqa else read_captions(files, [])
            texts.append({one.key: found[one.key] for one in dataset.images if one.key in found})
        task = (Answering if is_vqa else Captioning)(*texts, PRESETS["small"][model])
        return task, None if is_vqa else Chair(self.sources[1], texts[1])


def _rows(store: Store, dataset: Dataset) -> tuple[np.ndarray, np.ndarray]:
    rows = [
        store[one.key].features[one.listed[1] if one.listed else slice(None)]
        for one in dataset.images
    ]
    return np.concatenate(rows), np.concatenate([one.classes for one in dataset.images])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add_argument(parser)
    add("--output", type=Path, default=Path("output/objectives"))
    add("--recipe", default="vc_dinov2_S.yaml", help="each needs an --output of its own")
    add("--held-out", action="store_true")
    add("--model", choices=["probes", "five-shot", *PRESETS["small"]], default="probes")
    add("--rows", nargs="+", choices=ROWS, default=["trunk", "untrained", *OBJECTIVES])
    add("--over", default="trunk", help="the row that gains are paired with")
    add("--score", help="the column that they are of; by default the model's main one")
    add("--seeds", type=int, nargs="+", default=[0, 1, 2])
    add("opts", nargs="*", metavar="KEY VALUE")
    arguments = parser.parse_args()
    reuse_freed_memory()
    study = Study(arguments)
    scores = {
        (row, seed): study.scores(row, seed) for seed in arguments.seeds for row in arguments.rows
    }
    runs = {row: [scores[row, seed] for seed in arguments.seeds] for row in arguments.rows}
    columns = list(dict.fromkeys(column for own in scores.values() for column in own))
    main_ones = ("CIDEr-D", "context mAP", "five-shot", "single-answer accuracy")
    score = arguments.score or next(one for one in main_ones if one in columns)
    print(seed_table(runs, columns, score, arguments.over))


if __name__ == "__main__":
    main()
