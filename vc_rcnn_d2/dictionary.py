"""The confounder dictionary Z with its prior P(z), and their file."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from .common.errors import MISSHAPEN, InputError, listing, reading
from .common.files import StrPath, atomic, check_format_version

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Dictionary:
    """Each class's mean feature, (N, d), and its share of the training boxes, (N,).

    A class with no boxes has a zero row and a zero prior, so it adds nothing to g(y).
    """

    entries: np.ndarray
    prior: np.ndarray
    class_names: list[str] | None

    def save(self, path: Path) -> None:
        """As an .npz, whole or not at all."""
        with atomic(path) as scratch, open(scratch, "wb") as file:
            np.savez(
                file,
                format_version=FORMAT_VERSION,
                entries=self.entries,
                prior=self.prior,
                class_names=np.array(self.class_names or [], dtype=str),
            )

    @classmethod
    def load(cls, path: StrPath, prior_path: StrPath = "") -> "Dictionary":
        """Read our file, or the authors' dic_coco.npy with their stat_prob.npy."""
        with reading(path, "Give a file written by `vc-rcnn dictionary`.", *MISSHAPEN):
            stored = np.load(path)
            if not isinstance(stored, np.ndarray):
                check_format_version(path, int(stored["format_version"]), FORMAT_VERSION)
                loaded = cls(stored["entries"], stored["prior"], stored["class_names"].tolist())
            elif not prior_path:
                raise InputError(f"{path} holds no prior. Set MODEL.VC.PRIOR to stat_prob.npy.")
            else:
                with reading(prior_path, "Give the authors' stat_prob.npy."):
                    prior = np.load(prior_path)
                # Their first row is a background class that the prior lacks.
                loaded = cls(stored[1:] if len(stored) == len(prior) + 1 else stored, prior, None)
            if loaded.entries.ndim != 2 or loaded.prior.shape != loaded.entries.shape[:1]:
                raise ValueError("it needs one row for each entry of the prior")
            if not (np.isfinite(loaded.entries).all() and abs(loaded.prior.sum() - 1) < 1e-3):
                raise ValueError("its rows must be finite and its prior must sum to 1")
        return loaded

    def ordered_as(self, class_names: Sequence[str], source: object) -> "Dictionary":
        """The same dictionary with its rows in the order of `class_names`."""
        if not self.class_names:
            return self
        if strangers := sorted(set(self.class_names) ^ set(class_names)):
            raise InputError(
                f"{source} is a dictionary for other classes than the training data's. Run "
                f"`vc-rcnn dictionary` on that data. Only one side has:{listing(strangers)}"
            )
        order = [self.class_names.index(name) for name in class_names]
        return Dictionary(self.entries[order], self.prior[order], list(class_names))
