"""The paper's table: one model under each feature setting, with the same seeds and schedule."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import islice
from pathlib import Path

import torch
from torch import nn

from ..errors import InputError
from ..evaluation.intervals import seed_table
from ..files import read_json, write_json
from ..stores import Store
from ..stores.journal import checksum
from ..stores.output import TRAINED_ON, find_state_folder
from .loop import batches, fit, predict
from .regions import RegionReader, Setting
from .task import Attention, Task

# Each setting's title, its stores in order, and the store whose rows come from other images.
SETTINGS: dict[str, tuple[str, list[str], str | None]] = {
    "obj": ("Obj", ["obj"], None),
    "only-vc": ("Only VC", ["vc"], None),
    "det": ("+Det", ["obj", "det"], None),
    "cor": ("+Cor", ["obj", "cor"], None),
    "vc": ("+VC", ["obj", "vc"], None),
    "shuffled-vc": ("+VC shuffled", ["obj"], "vc"),
    "shuffled-obj": ("Obj shuffled", [], "obj"),
    "blind": ("No image", [], None),
}


def stores_needed(setting: str) -> set[str]:
    _, own, shuffled = SETTINGS[setting]
    return {*own, *filter(None, [shuffled])}


@dataclass
class Comparison:
    task: Task
    model: str
    stores: Mapping[str, Store]
    output: Path

    def run(self, settings: Sequence[str], seeds: Sequence[int]) -> str:
        for setting in settings:  # Refuse now what would stop the last run.
            self._readers(setting, 0)
        scores = {(one, seed): self._scores(one, seed) for seed in seeds for one in settings}
        columns = list(scores[settings[0], seeds[0]])
        if not columns:
            return (
                f"The test set has no answers. Upload the results.json files under {self.output}."
            )
        runs = {SETTINGS[one][0]: [scores[one, seed] for seed in seeds] for one in settings}
        notes = [
            f"Means with 95% intervals over {len(seeds)} seed(s).",
            self.task.note,
            *self._overlaps(),
        ]
        table = seed_table(runs, columns, self.task.main_score, "Obj")
        return f"{table}\n\n" + "\n".join(filter(None, notes))

    @torch.no_grad()
    def attention(self, setting: str, seed: int, keys: Sequence[str]) -> list[Attention]:
        training, test = self._readers(setting, seed)
        with torch.enable_grad():
            model = self._fit(setting, seed, training)
        return [self.task.attention(model, regions) for regions in batches(test, keys, 1)]

    def _setting(self, name: str) -> Setting:
        _, own, shuffled = SETTINGS[name]
        return Setting(
            [self.stores[one] for one in own], self.stores[shuffled] if shuffled else None
        )

    def _readers(self, setting: str, seed: int) -> list[RegionReader]:
        splits = self.task.training, self.task.test
        return [RegionReader(self._setting(setting), list(split), seed) for split in splits]

    def _folder(self, setting: str, seed: int) -> Path:
        return self.output / self.model / f"{setting}-seed{seed}"

    def _fit(self, setting: str, seed: int, reader: RegionReader) -> nn.Module:
        return fit(self.task, self.model, reader, seed, self._folder(setting, seed) / "model.pth")

    def _scores(self, setting: str, seed: int) -> dict[str, float]:
        folder, identity = self._folder(setting, seed), self._identity(setting)
        if not (folder / "settings.json").exists():
            write_json(folder / "settings.json", identity)
        elif read_json(folder / "settings.json") != identity:
            raise InputError(
                f"{folder} was begun with other settings, texts or features. Give another --output."
            )
        if not (folder / "scores.json").exists():
            print(f"{self.model}: {SETTINGS[setting][0]}, seed {seed}")
            training, test = self._readers(setting, seed)
            results = predict(self.task, self._fit(setting, seed, training), test)
            write_json(folder / "results.json", results)
            write_json(folder / "scores.json", self.task.score(results))
        return read_json(folder / "scores.json")

    def _identity(self, setting: str) -> dict[str, object]:
        texts = hashlib.sha256(ascii([self.task.training, self.task.test]).encode()).hexdigest()
        samples = [
            [checksum(store.read(key).features) for key in islice(self.task.training, 32)]
            for store in self._setting(setting).all_stores
        ]
        return {"preset": asdict(self.task.preset), "texts": texts, "first features": samples}

    def _overlaps(self) -> list[str]:
        lines, test = [], self.task.test
        if shared := test.keys() & self.task.training.keys():
            lines.append(
                f"{len(shared)} of the {len(test)} evaluation images are training images too."
            )
        for name, store in self.stores.items():
            state = find_state_folder(store.path)
            if state and (state / TRAINED_ON).exists():
                seen = len(test.keys() & set(read_json(state / TRAINED_ON)))
                lines.append(
                    f"{name}: its model was trained on {seen} of the {len(test)} evaluation images."
                )
            else:
                lines.append(
                    f"{name}: the store does not record which images its model was trained on."
                )
        return lines
