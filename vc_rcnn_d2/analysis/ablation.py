"""The context objectives over seeds. Every stage resumes, and finished ones are skipped."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from detectron2.config import CfgNode

from ..common.errors import InputError
from ..common.files import pin_settings, read_json, write_json
from ..common.intervals import seed_table
from ..confounders.tables import Tables
from ..data.datasets import Dataset, concatenate
from ..data.sources import Pictures
from ..extraction.job import Extraction
from ..modeling import family_of
from ..stores import Store, open_store
from ..stores.combined import Concatenated
from ..stores.provenance import checksum, content_hash
from ..training import plan_run, train
from ..training.feeds import CachedFeed
from ..weights import FINAL, load_trained
from ..weights.reading import locate
from .probes import BASELINE, Labels, compare


class Variant(NamedTuple):
    title: str
    context: str
    ncc: bool = False


VARIANTS = {
    "det": Variant("+Det", "none"),
    "cor": Variant("+Cor", "correlation"),
    "vc": Variant("VC", "intervention"),
    "ncc": Variant("VC with NCC", "intervention", ncc=True),
    "presence": Variant("presence", "presence"),
    "backdoor": Variant("backdoor", "backdoor"),
}
_COLUMNS = (
    "self top-1",
    "context log-loss",
    "probe top-1",
    "context-shift gap",
    "probe context mAP",
)


@dataclass
class Ablation:
    cfg: CfgNode
    training: Dataset
    validation: Dataset
    sources: tuple[Store, Store]  # Of those two
    probed: Dataset  # The training source's images, also any that is excluded from training
    output: Path
    tables: Tables | None = None  # By default, from the training images

    def run(self, variants: Sequence[str], seeds: Sequence[int]) -> str:
        self._check_settings()
        # Seed by seed, so that an interrupted ablation has whole comparisons.
        scores = {(one, seed): self._scores(one, seed) for seed in seeds for one in variants}
        runs = {VARIANTS[one].title: [scores[one, seed] for seed in seeds] for one in variants}
        baseline = scores[variants[0], seeds[0]][BASELINE]
        table = seed_table(runs, _COLUMNS, _COLUMNS[-1], "+Det")
        return f"{table}\nKnowing only a box's true class gives a context mAP of {baseline:.1f}."

    def _check_settings(self) -> None:
        if shared := self._keys(self.training) & self._keys(self.validation):
            raise InputError(
                f"Both files have an image {min(shared)}, and their features go into one store. "
                "Give each image an id of its own."
            )
        cfg = self.cfg.clone()
        cfg.DATALOADER.NUM_WORKERS = 0  # It does not change results.
        files = cfg.MODEL.WEIGHTS, cfg.MODEL.VC.DICTIONARY, cfg.MODEL.VC.PRIOR
        settings = {
            "config": cfg.dump(),
            "backbone": family_of(cfg).settings(cfg),
            "data": [dataset.fingerprint() for dataset in (self.training, self.validation)],
            "tables": checksum(self.tables.together) if self.tables else None,
            "files": [content_hash(locate(name)) for name in files if name],
        }
        pin_settings(self.output / "ablation.json", settings)

    @staticmethod
    def _keys(dataset: Dataset) -> set[str]:
        return {image.key for image in dataset.images}

    def _from_cache(self, cfg: CfgNode, listed: Dataset) -> Callable[[str], np.ndarray] | None:
        if not family_of(cfg).is_frozen(cfg):
            return None
        feed = CachedFeed(load_trained(Path(cfg.OUTPUT_DIR, FINAL)).model.to(cfg.MODEL.DEVICE), cfg)
        feed.prepare(None, [listed])
        images = {image.key: image for image in listed.images}
        return lambda key: feed.features_of([images[key]], with_crowds=True)

    def _scores(self, variant: str, seed: int) -> dict[str, float]:
        folder = self.output / f"{variant}-seed{seed}"
        if (folder / "scores.json").exists():
            return read_json(folder / "scores.json")
        cfg = self.cfg.clone()
        title, cfg.MODEL.VC.CONTEXT, cfg.MODEL.VC.NCC.ENABLED = VARIANTS[variant]
        cfg.SEED, cfg.OUTPUT_DIR, cfg.SOLVER.CHECKPOINTS_KEPT = seed, str(folder), 1
        print(f"{title}, seed {seed}")
        run = plan_run(cfg, self.training, [self.validation], resume=True, tables=self.tables)
        train(run, brief=True)
        features = folder / "features"
        parts = [
            _intact(dataset, source)
            for dataset, source in zip((self.probed, self.validation), self.sources, strict=True)
        ]
        listed = concatenate([dataset for dataset, _ in parts])
        extraction = Extraction(
            str(folder / FINAL), [], features, pooled=self._from_cache(run.cfg, listed)
        )
        paths = {image.key: image.path for image in listed.images}
        extraction.opened = Concatenated([source for _, source in parts]), Pictures(paths)
        if failures := extraction.run().failures:
            raise InputError(f"Extraction into {folder} failed: {next(iter(failures.values()))}")

        training, test = (
            Labels(
                source,
                len(dataset.class_names),
                {one.key: one.listed_classes() for one in dataset.images if len(one.boxes)},
            )
            for dataset, source in parts
        )
        probed = compare({variant: open_store(features)}, training, test, resamples=0)
        results = read_json(folder / "results.json")
        scores = {
            "self top-1": results["self"]["top1"],
            "self mean class": results["self"]["mean_class"],
            "probe top-1": probed[variant].own_class[0],
            "probe context mAP": probed[variant].context[0],
            BASELINE: probed[BASELINE].context[0],
        }
        if np.isfinite(gap := probed[variant].accompanied[0] - probed[variant].alone[0]):
            scores["context-shift gap"] = gap
        # The others' log-losses are of other things.
        if "y_shuffled" in results.get("context", ()):
            scores["context log-loss"] = results["context"]["log_loss"]
        write_json(folder / "scores.json", scores)
        return scores


def _intact(dataset: Dataset, source: Store) -> tuple[Dataset, Store]:
    """A store has a row for every box, so it leaves out the images that have a bad one."""
    counts = {
        record.key: len(record.labels or ()) for record in source.readable(source.names, False)
    }
    images = [one for one in dataset.images if counts.get(one.key) == len(one.listed_classes())]
    return replace(dataset, images=images), source.only(image.key for image in images)
