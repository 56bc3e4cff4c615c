"""Figures, drawn without pyplot's global state. Class names are never read as mathematics."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..confounders.effects import Effects
from ..confounders.tables import Pair

OBSERVED, INTERVENED = "#c4762c", "#2a6fb0"
_TRUE = "#1d2530"
_CLASSES_SHOWN = 12


def _axes(height: float) -> tuple[Figure, Axes]:
    figure = Figure((5.2, height), layout="constrained")
    axes = figure.subplots()
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def effects_figure(pairs: Sequence[Pair], truth: Sequence[float] = ()) -> Figure:
    """P(Y|X) beside P(Y|do(X)) for each pair, and the true effect where that is known."""
    series = {
        "observed, P(Y|X)": [one.p_observed for one in pairs],
        "intervened, P(Y|do(X))": [one.p_intervened for one in pairs],
    }
    series |= {"true": list(truth)} if truth else {}
    labels = [f"{one.x[:16]} → {one.y[:16]}" for one in pairs]
    return _bars("", labels, {name: np.array(own) for name, own in series.items()}, "X → Y", "%.2f")


def pair_figures(effects: Effects, x: str, y: str) -> dict[str, Figure]:
    """The supplement's Figures 2 and 3, over the classes z that matter most to either sum."""
    terms, pair = effects.terms(x, y), effects.pair(x, y)
    shown = np.argsort(-np.maximum(terms.prior, terms.given_x), kind="stable")[:_CLASSES_SHOWN]
    labels = [f"{terms.names[z][:24]} ({terms.support[z]})" for z in shown]
    given_x, prior, outcome = terms.given_x[shown], terms.prior[shown], terms.outcome[shown]
    heuristic = terms.outcome @ terms.prior / max(terms.prior.sum(), 1e-12)
    return {
        "priors": _bars(
            f"X = {pair.x}, in {pair.support} images", labels, {"P(z|X)": given_x, "P(z)": prior}
        ),
        "terms": _bars(
            f"X = {pair.x}, Y = {pair.y}\n"
            f"P(Y|X) = {pair.p_observed:.2f}, and the supplement's heuristic gives {heuristic:.2f}",
            labels,
            {"P(Y|X,z) P(z|X)": outcome * given_x, "P(Y|X,z) P(z)": outcome * prior},
        ),
    }


def _bars(
    title: str,
    labels: Sequence[str],
    series: Mapping[str, np.ndarray],
    rows: str = "z (images with X and z)",
    figures: str = "",
) -> Figure:
    figure, axes = _axes(1.5 + (0.17 if figures else 0.135) * len(series) * len(labels))
    places, thickness = np.arange(len(labels)), 0.8 / len(series)
    for number, (name, values) in enumerate(series.items()):
        colour, shift = (OBSERVED, INTERVENED, _TRUE)[number], (number + 0.5) * thickness - 0.4
        bars = axes.barh(places + shift, values, thickness, label=name, color=colour)
        if figures:
            axes.bar_label(bars, fmt=figures, size=8, padding=2)
    axes.margins(x=0.1, y=0.02)
    axes.set_yticks(places, labels, parse_math=False)
    axes.invert_yaxis()
    axes.set_ylabel(rows)
    axes.set_title(title, parse_math=False, fontsize=10)
    figure.legend(loc="outside lower center", ncols=len(series), frameon=False, fontsize=9)
    return figure


def curves(
    entries: Sequence[Mapping[str, float]], names: Mapping[str, str], quantity: str
) -> Figure:
    """`entries` are the lines of Detectron2's metrics.json; `names` labels the keys to draw."""
    figure, axes = _axes(3)
    for (key, label), colour in zip(names.items(), (INTERVENED, OBSERVED), strict=False):
        # A resumed run repeats some steps. The context loss is zero through the warm-up.
        by_step = {entry["iteration"]: entry[key] for entry in entries if entry.get(key)}
        if by_step:
            axes.plot(*zip(*sorted(by_step.items()), strict=True), label=label, color=colour)
            axes.legend(frameon=False)
    axes.set(xlabel="step", ylabel=quantity, ylim=(0, None))
    return figure
