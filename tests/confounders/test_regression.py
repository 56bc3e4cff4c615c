"""The default estimate of P(Y|do(X)), against graphs whose truth is known."""

import numpy as np
import pytest
import torch
from scipy import sparse

from vc_rcnn_d2.confounders.counting import intervene
from vc_rcnn_d2.confounders.graphs import random_graph
from vc_rcnn_d2.confounders.regression import Regression
from vc_rcnn_d2.data.scenes import GRAPH, REVERSED


def estimated(graph, count, seed=0):
    random, names = np.random.default_rng(seed), graph.names
    return intervene([map(names.index, graph.sample(random)) for _ in range(count)], names)


def adjustable(graph):
    return np.array([[graph.can_be_adjusted(x, y) for y in graph.names] for x in graph.names])


def test_the_scenes_truth_is_that_worked_out_by_hand():
    truth, place = GRAPH.true_effects(), GRAPH.names.index
    wanted = {("boat", "gull"): 0.475, ("boat", "anchor"): 0.75, ("anchor", "boat"): 0.475}
    wanted |= {("lighthouse", "anchor"): 0.73, ("tree", "lighthouse"): 0.5}
    assert {(x, y): truth[place(x), place(y)] for x, y in wanted} == pytest.approx(wanted)
    assert REVERSED.true_effects()[place("lighthouse"), place("boat")] == pytest.approx(0.15)
    assert not GRAPH.can_be_adjusted("lighthouse", "anchor") and adjustable(GRAPH).sum() == 19


@pytest.mark.parametrize("confounders", [None, 1, 2, 2, 3, 3], ids=str)
def test_it_recovers_every_effect_that_can_be_adjusted(confounders, request):
    seed = request.node.callspec.indices["confounders"]
    graph = random_graph(np.random.default_rng(seed), confounders) if confounders else GRAPH
    effects, truth, pairs = estimated(graph, 20_000), graph.true_effects(), adjustable(graph)
    adjusted, observed = (
        np.abs(one - truth)[pairs].max() for one in (effects.p_intervened, effects.p_observed)
    )
    assert adjusted < min(0.05, observed / 2)


def test_observation_and_the_heuristic_miss_what_it_recovers():
    effects = estimated(GRAPH, 20_000)
    labels = np.split(effects.present.indices, effects.present.indptr[1:-1])
    heuristic = intervene(labels, GRAPH.names, heuristic=True)
    assert effects.pair("tree", "boat").p_intervened == pytest.approx(0.475, abs=0.02)
    assert heuristic.pair("tree", "boat").p_intervened > 0.6
    assert effects.pair("boat", "gull").p_observed > 0.65


def test_without_the_weighting_it_is_plain_logistic_regression_averaged(monkeypatch):
    monkeypatch.setattr(Regression, "_targeted", lambda self, x, ys, *_: torch.zeros(len(ys)))
    present = estimated(GRAPH, 500).present.toarray()
    found = Regression(sparse.csr_array(present)).intervened()
    for y in range(6):
        design, wanted = present.copy(), present[:, y]
        design[:, y], weights, penalty = 1, np.zeros(6), np.diag(1.0 * (np.arange(6) != y))
        for _ in range(20):  # Newton's method
            p = 1 / (1 + np.exp(-design @ weights))
            curvature = design.T * (p * (1 - p)) @ design + penalty
            weights += np.linalg.solve(curvature, design.T @ (wanted - p) - penalty @ weights)
        for x in set(range(6)) - {y}:
            forced = np.where(np.arange(6) == x, 1, design)
            assert found[x, y] == pytest.approx(
                np.mean(1 / (1 + np.exp(-forced @ weights))), abs=3e-3
            )


@pytest.mark.slow
def test_the_interval_is_as_wide_as_the_estimate_varies_between_samples():
    samples = [estimated(GRAPH, 1000, seed) for seed in range(30)]
    spread = np.std([one.pair("boat", "gull").p_intervened for one in samples])
    widths = [np.ptp(one.interval("boat", "gull")) for one in samples[:5]]
    assert np.mean(widths) == pytest.approx(4 * spread, rel=0.35)


def test_a_class_that_no_image_has_or_all_have_gives_finite_tables():
    tables = intervene([[0, 1], [0], [0, 1], [0]], list("abc")).tables(list("cba"))
    assert np.isfinite([tables.observed, tables.intervened]).all()
    assert tables.observed[0].tolist() == [1, 0.5, 1] and tables.intervened[1, 2] > 0.9
