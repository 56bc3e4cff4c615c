"""Intervention by counting, against brute force and against a known causal graph."""

import csv
import gzip
import json
import re
from collections import Counter

import numpy as np
import pytest
from conftest import command, edited, refusal, shared
from hypothesis import given
from hypothesis import strategies as st

from vc_rcnn_d2.confounders.counting import intervene
from vc_rcnn_d2.data.scenes import CLASSES, GRAPH


def share(images, wanted):
    return sum(wanted in image for image in images) / len(images)


def by_the_heuristic(images, x, y):
    with_x = [image for image in images if x in image]
    prior = {z: share(images, z) for z in set().union(*with_x) - {x, y}}
    terms = [share([one for one in with_x if z in one], y) * weight for z, weight in prior.items()]
    return sum(terms) / sum(prior.values()) if prior else np.nan


def by_strata(images, x, y, confounders):
    strata = Counter(frozenset(image & confounders) for image in images)
    total = weight = 0
    for stratum, count in strata.items():
        if with_x := [one for one in images if x in one and one & confounders == stratum]:
            total, weight = total + count * share(with_x, y), weight + count
    return total / weight if weight else np.nan


@given(
    st.lists(st.sets(st.integers(0, 4)), min_size=1, max_size=30),
    st.sets(st.integers(0, 4), min_size=1),
)
def test_counts_equal_brute_force(images, confounders):
    names = list("abcde")
    heuristic = intervene(images, names, heuristic=True)
    adjusted = intervene(images, names, [names[z] for z in confounders])
    for x, y in ((x, y) for x in range(5) for y in range(5) if x != y):
        with_x = [image for image in images if x in image]
        wanted = (
            share(with_x, y) if with_x else np.nan,
            by_the_heuristic(images, x, y),
            by_strata(images, x, y, confounders - {x}),
        )
        found = (
            heuristic.p_observed[x, y],
            heuristic.p_intervened[x, y],
            adjusted.p_intervened[x, y],
        )
        np.testing.assert_allclose(found, wanted, atol=1e-9)
        if len((terms := heuristic.terms(names[x], names[y])).prior):
            assert np.average(terms.outcome, weights=terms.prior) == pytest.approx(wanted[1])


def test_the_adjustment_recovers_the_true_effect_where_observation_does_not():
    random = np.random.default_rng(0)
    labels = [map(CLASSES.index, GRAPH.sample(random)) for _ in range(20_000)]
    effects = intervene(labels, CLASSES, ["lighthouse"])
    # With a boat forced into every scene, half of which have a lighthouse:
    truth = {"gull": (0.8 + 0.15) / 2, "tractor": (0.15 + 0.8) / 2, "anchor": 0.05 + 0.6 + 0.2 / 2}
    for y, true in truth.items():
        pair = effects.pair("boat", y)
        print(pair, true)
        assert pair.p_intervened == pytest.approx(true, abs=0.02)  # Three standard errors.
        assert abs(pair.p_observed - true) > 0.05


def test_toilet_and_person_on_the_real_labels():
    with gzip.open(shared("data/coco-train2017-labels.jsonl.gz")) as lines:
        images = [set(json.loads(line)["category_ids"]) for line in lines]
    pair = intervene(images, [str(number) for number in range(91)], heuristic=True).pair("70", "1")
    assert pair.p_observed == pytest.approx(share([one for one in images if 70 in one], 1))
    assert pair.p_intervened == pytest.approx(by_the_heuristic(images, 70, 1))


def test_the_command_writes_the_table_and_keeps_names_as_text(scenes, tmp_path, capsys):
    def rename(content):
        content["categories"][1]["name"] = "=../$\\boat{$"

    annotations = edited(scenes, tmp_path / "in.json", rename)
    command(
        "intervene", annotations, "--output", tmp_path / "out", "--pair", "=../$\\boat{$", "Gull"
    )
    assert "adjusted for the other labelled classes" in capsys.readouterr().out
    assert len(list(tmp_path.glob("out/*.png"))) == 3
    with open(tmp_path / "out/effects.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 30 and list(rows[0]) == ["x", "y", "p_observed", "p_intervened", "support"]
    assert rows[0]["y"] == "'=../$\\boat{$"
    lighthouses = sum(
        one["category_id"] == 1 for one in json.loads(scenes.read_text())["annotations"]
    )
    assert rows[0]["support"] == str(lighthouses)
    command("intervene", scenes, "--heuristic", output=tmp_path)
    command(
        "intervene", scenes, "--confounders", "tree", "--confounders", "lighthouse", output=tmp_path
    )
    assert re.search("(?s)heuristic.*over lighthouse, tree", capsys.readouterr().out)
    assert "lighthouse" in refusal("intervene", scenes, output=tmp_path, confounders="lihgthouse")
