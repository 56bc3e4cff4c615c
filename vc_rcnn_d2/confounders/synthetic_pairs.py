"""Samples with a known causal direction, on which NCC is trained (Lopez-Paz et al. 2017)."""

import numpy as np
from scipy.interpolate import PchipInterpolator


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
    """y = f(x) + v(x) e, with noise whose size varies smoothly with x."""
    size = spline(x, random.uniform(0, 5, random.integers(4, 6)))
    noise = size * random.normal(0, random.uniform(0, 5), len(x))
    return standardised(mechanism(random, x) + noise)


def samples(seed: int, count: int, points: int) -> np.ndarray:
    """float32 (count, points, 2), with the cause first."""
    random = np.random.default_rng(seed)
    causes = [cause(random, points) for _ in range(count)]
    return np.array([np.stack([x, effect(random, x)], 1) for x in causes], np.float32)
