"""The probes, against figures worked out another way."""

import math

import numpy as np
import pytest
import torch
from conftest import command
from hypothesis import given
from hypothesis import strategies as st

from vc_rcnn_d2.analysis import shift
from vc_rcnn_d2.analysis.probes import BASELINE, Labels, _Moments, average_precision, compare
from vc_rcnn_d2.common.intervals import seed_interval
from vc_rcnn_d2.data.scenes import CLASSES, write_scenes
from vc_rcnn_d2.stores import open_store


@given(st.integers(0, 1000))
def test_weighted_average_precision_is_that_of_the_resample(seed):
    random = np.random.default_rng(seed)
    scores, images = random.integers(6, size=40).astype(float), random.integers(8, size=40)
    positive, weights = (
        random.random(40) < 0.5,
        random.integers(3, size=(1, 8)) + np.eye(1, 8, images[0]),
    )
    positive[0] = True
    rows = np.repeat(np.arange(40), weights[0, images].astype(int))
    wanted = np.mean(
        [positive[rows][scores[rows] >= scores[row]].mean() for row in rows if positive[row]]
    )
    assert average_precision(scores, positive, images, weights)[0] == pytest.approx(wanted)


def test_a_probe_is_least_squares():
    torch.manual_seed(0)
    x, y = torch.randn(50, 4).double() * torch.arange(1, 5) + 3, torch.randn(50, 2).double()
    (found,) = _Moments.of(zip(x.split(20), y.split(20), strict=True)).solutions([0.0])
    torch.testing.assert_close(
        found, torch.linalg.lstsq(torch.cat([x, x[:, :1] * 0 + 1], 1), y).solution
    )


def test_compare_tells_context_from_class_and_from_noise(tmp_path, capsys):
    annotations, random = write_scenes(tmp_path, 300, seed=0), np.random.default_rng(0)
    labels = Labels.of(open_store(annotations), CLASSES)
    kept = {"noise": np.zeros(12), "class": np.arange(12) < 6, "context": np.ones(12)}
    for name, columns in kept.items():
        (tmp_path / name).mkdir()
        for key in labels.by_image:
            rows = labels.targets(key) * columns
            np.save(tmp_path / name / key, rows + random.normal(0, 0.05, rows.shape))
    scores = compare(
        {name: open_store(tmp_path / name) for name in kept}, *labels.split(0.3, ""), 200
    )
    assert scores["noise"].own_class[0] < 30 and scores["class"].own_class[0] == 100
    assert scores["context"].context[0] == pytest.approx(100)
    assert np.percentile((scores["context"].context - scores["class"].context)[1:], 2.5) > 15
    assert scores["class"].context[0] == pytest.approx(scores[BASELINE].context[0], abs=6)

    command("compare", f"a={tmp_path}/class", f"b={tmp_path}/class", train_json=annotations)
    assert capsys.readouterr().out.count("+0.0 [+0.0, +0.0]") >= 2  # The resamples are paired.


def test_the_interval_over_seeds_is_students():
    assert seed_interval([1.0, 2.0, 3.0]) == f"2.0 ± {4.303 / math.sqrt(3):.1f}"


def test_the_shift_probe_catches_features_that_lean_on_companions(tmp_path):
    """One store names a boat only beside a lighthouse or a gull; the other is as often wrong."""
    labels, random = (
        Labels.of(open_store(write_scenes(tmp_path, 600, seed=0)), CLASSES),
        np.random.default_rng(0),
    )
    for name in ("leaning", "even"):
        (tmp_path / name).mkdir()
        for key, classes in labels.by_image.items():
            rows, is_coast = np.eye(6, 8)[classes], 0 in classes or 3 in classes
            is_lost = not is_coast if name == "leaning" else random.random() < 0.1
            rows[classes == 1] = np.eye(6, 8)[4 if is_lost else 1]
            np.save(tmp_path / name / key, rows)
    scores = compare(
        {name: open_store(tmp_path / name) for name in ("leaning", "even")},
        *labels.split(0.5, ""),
        100,
    )
    leaning, even = (scores[name].accompanied - scores[name].alone for name in ("leaning", "even"))
    assert np.percentile(leaning[1:], 2.5) > 3 > abs(even[0])


def test_the_shift_gap_is_not_one_between_easy_and_hard_classes():
    classes, accompanied = np.repeat([0, 1], 10), np.array([1] * 9 + [0] * 10 + [1], bool)
    found = shift.accuracies(classes == 0, classes, accompanied, np.arange(20), np.ones((1, 20)))
    assert np.ravel(found).tolist() == pytest.approx([50, 50])
