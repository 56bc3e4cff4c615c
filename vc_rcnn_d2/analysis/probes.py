"""What features know: the same linear probes on each store, compared by a paired bootstrap.

A probe is ridge regression on standardised features, which needs one pass over a store and has one
solution. Shapes: R boxes, M images, N classes, D the feature width, B resamples.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from ..common.errors import InputError
from ..common.sequences import batched
from ..stores import Joined, Store
from ..stores.keys import scattered
from . import shift

BASELINE = "true class alone"
_PENALTIES = [10 ** (power / 2) for power in range(-8, 5)]


@dataclass(frozen=True)
class Labels:
    """The class of each box in some images of a source, with -1 for a crowd."""

    boxes: Store
    class_count: int
    by_image: dict[str, np.ndarray]

    @classmethod
    def of(cls, boxes: Store, class_names: Sequence[str], others: bool = False) -> "Labels":
        """`others` as in `Store.classes`."""
        numbers = boxes.classes(class_names, others)
        by_image = {key: row for key, row in numbers.items() if (row >= 0).any()}
        return cls(boxes, len(class_names), by_image)

    def split(self, share: float, salt: str) -> tuple["Labels", "Labels"]:
        """The rest, and about `share` of the images, chosen by id."""
        order = scattered(self.by_image, salt)
        if len(order) < 2:
            raise InputError(f"{self.boxes.path} has too few images with boxes to fit probes.")
        cut = max(1, round(share * len(order)))
        return self.only(order[cut:]), self.only(order[:cut])

    def only(self, keys: Sequence[str]) -> "Labels":
        return replace(self, by_image={key: self.by_image[key] for key in keys})

    def rows(self, store: Store | None) -> Iterator[tuple[Tensor, Tensor]]:
        """Features (R, D) and `targets`, by chunks. With no store, the own class is the feature."""
        joined = Joined(self.boxes, [store]) if store is not None else None
        for keys in batched(self.by_image, 256):
            targets = torch.from_numpy(np.concatenate([self.targets(key) for key in keys])).double()
            if joined is None:
                yield targets[:, : self.class_count], targets
                continue
            rows = [np.asarray(joined.read(key).features)[self.by_image[key] >= 0] for key in keys]
            widths = {one.shape[1] for one in rows}
            if len(widths) > 1 or not all(np.isfinite(one).all() for one in rows):
                raise InputError(
                    f"{store} has uneven or non-finite features. Run `vc-rcnn verify`."
                )
            yield torch.from_numpy(np.concatenate(rows)).double(), targets

    def targets(self, key: str) -> np.ndarray:
        """(R, 2N): each box's own class, and then the other classes in its image."""
        classes = self.by_image[key]
        own = classes[classes >= 0, None] == np.arange(self.class_count)
        return np.hstack([own, own.any(0) & ~own])


class _Moments(NamedTuple):
    """Sums of products, with a constant 1 as the last feature."""

    xx: Tensor
    xy: Tensor

    @classmethod
    def of(cls, chunks: Iterator[tuple[Tensor, Tensor]]) -> "_Moments":
        xx = xy = torch.zeros((), dtype=torch.float64)
        for features, targets in chunks:
            x = _with_constant(features)
            xx, xy = xx + x.T @ x, xy + x.T @ targets
        return cls(xx, xy)

    def solutions(self, penalties: Sequence[float]) -> Iterator[Tensor]:
        """Weights (D + 1, targets) for each penalty on the standardised features' weights."""
        count = self.xx[-1, -1]
        mean, target_mean = self.xx[:-1, -1] / count, self.xy[-1] / count
        covariance = self.xx[:-1, :-1] / count - torch.outer(mean, mean)
        variance = covariance.diagonal().clamp(min=0)
        # The floor keeps units that almost never fire from being blown up.
        scale = (variance + 0.01 * variance.mean() + 1e-12).rsqrt()[:, None]
        values, vectors = torch.linalg.eigh(scale * covariance * scale.T)
        rotated = vectors.T @ (scale * (self.xy[:-1] / count - torch.outer(mean, target_mean)))
        for penalty in penalties:
            weights = scale * (vectors @ (rotated / (values[:, None] + penalty)))
            yield torch.cat([weights, (target_mean - mean @ weights)[None]])


def _with_constant(features: Tensor) -> Tensor:
    return torch.nn.functional.pad(features, (0, 1), value=1.0)


def fit_probes(labels: Labels, store: Store | None) -> Tensor:
    """Each of the two probes takes the penalty that is best on a fifth of the training images."""
    rest, held = (_Moments.of(part.rows(store)) for part in labels.split(0.2, "penalty"))
    errors = torch.stack(
        [(w * (held.xx @ w - 2 * held.xy)).sum(0) for w in rest.solutions(_PENALTIES)]
    ).view(len(_PENALTIES), 2, -1)
    best = [_PENALTIES[place] for place in errors.sum(2).argmin(0)]
    own, context = _Moments(rest.xx + held.xx, rest.xy + held.xy).solutions(best)
    return torch.cat([own[:, : labels.class_count], context[:, labels.class_count :]], dim=1)


def average_precision(
    scores: np.ndarray, positive: np.ndarray, images: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """(B,), where `weights` (B, M) counts how often each image is drawn. Ties share a rank."""
    thresholds = np.unique(-scores[positive])
    first_reached = np.searchsorted(thresholds, -scores)

    def by_threshold(chosen: np.ndarray) -> np.ndarray:
        places, shape = (images[chosen], first_reached[chosen]), (weights.shape[1], len(thresholds))
        return weights @ sparse.csr_array((np.ones(chosen.sum()), places), shape)

    hits, retrieved = by_threshold(positive), by_threshold(first_reached < len(thresholds))
    precision = hits.cumsum(1) / retrieved.cumsum(1).clip(min=1)
    with np.errstate(invalid="ignore"):
        return (precision * hits).sum(1) / hits.sum(1)


class Scores(NamedTuple):
    """In per cent: first on the test images as they are, then on each resample of them."""

    own_class: np.ndarray
    context: np.ndarray
    accompanied: np.ndarray  # `own_class` where a usual companion of the class is in the image
    alone: np.ndarray  # And where none is


def _check_stores(stores: Sequence[Store], training: Labels, test: Labels) -> None:
    """They must be of the same pictures, and no picture may be both fitted and scored."""
    pictures = []
    for labels in (training, test):
        joined = Joined(labels.boxes, details=stores)
        pictures.append({joined.read(key, False).made_from.image for key in labels.by_image})
    if shared := (pictures[0] & pictures[1]) - {None}:
        raise InputError(
            f"{len(shared)} test picture(s) of {test.boxes} are training pictures too, under other "
            "ids. Remove the copies."
        )


def compare(
    stores: Mapping[str, Store], training: Labels, test: Labels, resamples: int = 1000
) -> dict[str, Scores]:
    """Every store meets the same resamples, so differences between their `Scores` are paired."""
    by_image = [test.targets(key) for key in test.by_image]
    images = np.repeat(np.arange(len(by_image)), [len(rows) for rows in by_image])
    own, others = np.hsplit(np.concatenate(by_image), 2)
    if not others.any():
        raise InputError(
            f"No test image of {test.boxes.path} has two classes, so there is no context."
        )
    count = len(by_image)
    draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), resamples)
    weights = np.vstack([np.ones(count), draws])

    present = np.stack(
        [training.targets(key)[:, : own.shape[1]].any(0) for key in training.by_image]
    )
    accompanied = (shift.usual_companions(present)[own.argmax(1)] & others).any(1)
    _check_stores(list(stores.values()), training, test)
    results = {}
    for name, store in {**stores, BASELINE: None}.items():
        probes = fit_probes(training, store)
        predicted = torch.cat([_with_constant(x) @ probes for x, _ in test.rows(store)])
        own_scores, context_scores = np.hsplit(predicted.float().numpy(), 2)
        right = own[np.arange(len(own)), own_scores.argmax(1)]
        accuracy = weights @ np.bincount(images, right) / (weights @ np.bincount(images))
        precisions = []
        for number in np.flatnonzero(others.any(0)):
            asked = ~own[:, number]  # A box is not asked about its own class.
            column = context_scores[asked, number], others[asked, number]
            precisions.append(average_precision(*column, images[asked], weights))
        mean_precision = np.ma.masked_invalid(precisions).mean(0).filled(np.nan)
        results[name] = Scores(
            100 * accuracy,
            100 * mean_precision,
            *shift.accuracies(right, own.argmax(1), accompanied, images, weights),
        )
    return results
