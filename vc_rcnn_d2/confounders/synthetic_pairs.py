"""Samples with a known causal direction, on which NCC is trained (Lopez-Paz et al. 2017)."""

import numpy as np
from scipy.interpolate import PchipInterpolator

CAUSAL, ANTICAUSAL, UNRELATED = range(3)


def standardised(values: np.ndarray) -> np.ndarray:
    return (values - values.mean()) / (values.std() + 1e-12)


def cause(random: np.random.Generator, points: int) -> np.ndarray:
    """A mixture of one to five Gaussians."""
    count, (spread, scale) = random.integers(1, 6), random.uniform(0, 5, 2)
    weights = np.abs(random.normal(size=count))
    member = random.choice(count, points, p=weights / weights.sum())
    means, deviations = random.normal(0, spread, count), np.abs(random.normal(0, scale, count))
    return standardised(random.normal(means[member], deviations[member]))


def spline(x: np.ndarray, heights: np.ndarray) -> np.ndarray:
    knots = np.linspace(x.min() - x.std(), x.max() + x.std(), len(heights))
    return PchipInterpolator(knots, heights)(x)


def mechanism(random: np.random.Generator, x: np.ndarray) -> np.ndarray:
    """f(x), a random cubic Hermite spline."""
    return standardised(spline(x, random.normal(size=random.integers(4, 6))))


def effect(random: np.random.Generator, x: np.ndarray) -> np.ndarray:
    """y = f(x) + v(x) e, with noise whose size varies smoothly with x.

    The noise is from a twentieth to five times the signal. In the published generator it is nearly
    always the larger, and a network trained on that misreads clean mechanisms.
    """
    size = spline(x, random.uniform(0, 5, random.integers(4, 6)))
    noise = standardised(size * random.normal(size=len(x))) * 10 ** random.uniform(-1.3, 0.7)
    return standardised(mechanism(random, x) + noise)


def sample(random: np.random.Generator, points: int) -> tuple[np.ndarray, int]:
    """(points, 2) and its label. Unrelated pairs are independent, or share a hidden cause."""
    label = int(random.integers(3))
    x = cause(random, points)
    y = effect(random, x)
    if label == UNRELATED:
        x = effect(random, x) if random.random() < 0.5 else random.permutation(x)
    swap = label == ANTICAUSAL or (label == UNRELATED and random.random() < 0.5)
    return np.stack([y, x] if swap else [x, y], axis=1).astype(np.float32), label
