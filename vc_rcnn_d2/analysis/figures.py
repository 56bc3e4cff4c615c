"""Figures, drawn without pyplot's global state. Class names are never read as mathematics."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..confounders.effects import Effects

OBSERVED, INTERVENED = "#c4762c", "#2a6fb0"
_CLASSES_SHOWN = 12


def _axes(height: float) -> tuple[Figure, Axes]:
    figure = Figure((5.2, height), layout="constrained")
    axes = figure.subplots()
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def pair_figures(effects: Effects, x: str, y: str) -> dict[str, Figure]:
    """The supplement's Figures 2 and 3, over the classes z that matter most to either sum."""
    terms, pair = effects.terms(x, y), effects.pair(x, y)
    shown = np.argsort(-np.maximum(terms.prior, terms.given_x), kind="stable")[:_CLASSES_SHOWN]
    labels = [f"{terms.names[z][:24]} ({terms.support[z]})" for z in shown]
    given_x, prior, outcome = terms.given_x[shown], terms.prior[shown], terms.outcome[shown]
    kind = "heuristic" if effects.confounders is None else "adjusted"
    return {
        "priors": _bars(
            f"X = {pair.x}, in {pair.support} images", labels, {"P(z|X)": given_x, "P(z)": prior}
        ),
        "terms": _bars(
            f"X = {pair.x}, Y = {pair.y}\n"
            f"P(Y|X) = {pair.p_observed:.2f}, P(Y|do(X)) = {pair.p_intervened:.2f} ({kind})",
            labels,
            {"P(Y|X,z) P(z|X)": outcome * given_x, "P(Y|X,z) P(z)": outcome * prior},
        ),
    }


def _bars(title: str, labels: Sequence[str], series: Mapping[str, np.ndarray]) -> Figure:
    figure, axes = _axes(1.7 + 0.27 * len(labels))
    places = np.arange(len(labels))
    for (name, values), shift, colour in zip(
        series.items(), (-0.2, 0.2), (OBSERVED, INTERVENED), strict=True
    ):
        axes.barh(places + shift, values, 0.4, label=name, color=colour)
    axes.set_yticks(places, labels, parse_math=False)
    axes.invert_yaxis()
    axes.set_ylabel("z (images with X and z)")
    axes.set_title(title, parse_math=False, fontsize=10)
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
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
