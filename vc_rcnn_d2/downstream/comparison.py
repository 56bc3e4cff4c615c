"""The paper's table: one model under each feature setting, with the same seeds and schedule."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path

from torch import nn

from ..common.files import pin_settings, read_json, write_json
from ..common.intervals import seed_table
from ..stores import Store
from ..stores.writing.state import training_images
from .hallucination import Chair
from .loop import batches, fit, predict
from .regions import RegionReader
from .settings import SETTINGS
from .standardising import Standardised, standardise
from .task import Attention, Task


@dataclass
class Comparison:
    task: Task
    model: str
    stores: Mapping[str, Store]
    output: Path
    chair: Chair | None = None

    @property
    def folder(self) -> Path:
        return self.output / self.model

    @cached_property
    def _standardised(self) -> dict[str, Standardised]:
        return standardise(self.stores, self.task.training, self.task.test)

    def run(self, settings: Sequence[str], seeds: Sequence[int]) -> str:
        scores = {(one, seed): self.scores(one, seed) for seed in seeds for one in settings}
        columns = list(scores[settings[0], seeds[0]])
        if not columns:
            return f"The test set has no answers. Upload each results.json in {self.folder}."
        runs = {SETTINGS[one].title: [scores[one, seed] for seed in seeds] for one in settings}
        table = seed_table(runs, columns, self.task.main_score, "Obj")
        return "\n".join(filter(None, [table, self.task.note, *self._overlaps()]))

    def attention(self, setting: str, seed: int, keys: Sequence[str]) -> list[Attention]:
        """For a setting and seed that have been run."""
        training, test = self._readers(setting, seed)
        model = self._fit(setting, seed, training).requires_grad_(False)
        return [self.task.attention(model, regions) for regions in batches(test, keys, 1)]

    def _readers(self, setting: str, seed: int) -> list[RegionReader]:
        splits = self.task.training, self.task.test
        return [
            RegionReader(SETTINGS[setting], self._standardised, list(split), seed)
            for split in splits
        ]

    def _folder(self, setting: str, seed: int) -> Path:
        return self.folder / f"{setting}-seed{seed}"

    def _fit(self, setting: str, seed: int, reader: RegionReader) -> nn.Module:
        return fit(self.task, self.model, reader, seed, self._folder(setting, seed) / "model.pth")

    def scores(self, setting: str, seed: int) -> dict[str, float]:
        """Trains the model, unless that has been done."""
        folder = self._folder(setting, seed)
        pin_settings(folder / "settings.json", self._identity(setting))
        if not (folder / "scores.json").exists():
            print(f"{self.model}: {SETTINGS[setting].title}, seed {seed}")
            training, test = self._readers(setting, seed)
            results = predict(self.task, self._fit(setting, seed, training), test)
            write_json(folder / "results.json", results)
            write_json(folder / "scores.json", self.task.score(results))
        invented = self.chair(read_json(folder / "results.json")) if self.chair else {}
        return read_json(folder / "scores.json") | invented

    def _identity(self, setting: str) -> dict[str, object]:
        texts = hashlib.sha256(ascii([self.task.training, self.task.test]).encode()).hexdigest()
        features = [self._standardised[name].checksum for name in SETTINGS[setting].needs]
        return {"preset": asdict(self.task.preset), "texts": texts, "features": features}

    def _overlaps(self) -> Iterator[str]:
        test = self.task.test.keys()
        of_test = f"of the {len(test)} evaluation images"
        for name, store in self.stores.items():
            if (seen := training_images(store.path)) is None:
                yield f"{name}: the store does not record which images its model was trained on."
            else:
                yield f"{name}: its model was trained on {len(test & set(seen))} {of_test}."
