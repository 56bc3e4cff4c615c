"""The evaluator, against figures worked out another way."""

import math
from itertools import permutations

import numpy as np
import pytest
import torch
from detectron2.structures import Instances

from vc_rcnn_d2.modeling.objectives.correlation import Correlation
from vc_rcnn_d2.training.evaluator import VCEvaluator


def evaluated(images, counts=()):
    evaluator = VCEvaluator(Correlation(1, 7), list("abcdefg"), counts)
    for number, (classes, own, from_x, from_y) in enumerate(images):
        given = {"image_id": number, "instances": Instances((1, 1), gt_classes=classes)}
        said = Instances((1, 1), self_logits=own, context_from_x=from_x, context_from_y=from_y)
        evaluator.process([given], [{"instances": said}])
    return evaluator.evaluate()


def test_the_scores_equal_plain_loops():
    torch.manual_seed(0)
    images = [(torch.randint(7, (n,)), *torch.randn(3, n, 7)) for n in (9, 0, 1, 2, 14)]
    counts = [5, 1, 1, 1, 1, 1, 10]
    results = evaluated(images, counts)

    rows = [
        (int(c), row.topk(5).indices.tolist())
        for cs, own, *_ in images
        for c, row in zip(cs, own, strict=True)
    ]
    by_class = [np.mean([top[0] == c for c, top in rows if c == k]) for k in {c for c, _ in rows}]
    wanted = (
        np.mean([top[0] == c for c, top in rows]),
        np.mean([c in top for c, top in rows]),
        np.mean(by_class),
    )
    assert list(results["self"].values()) == pytest.approx(100 * np.array(wanted))

    loss = prior = 0
    for classes, _, from_x, from_y in images:
        for i, j in permutations(range(len(classes)), 2):
            loss -= float((from_x[i] + from_y[j]).log_softmax(0)[classes[j]]) / (len(classes) - 1)
            prior -= math.log(counts[classes[j]] / 20) / (len(classes) - 1)
    assert results["context"]["log_loss"] == pytest.approx(loss / 25, rel=1e-5)
    assert results["context"]["prior_log_loss"] == pytest.approx(prior / 25, rel=1e-5)


@pytest.mark.parametrize(("knowing", "idle"), [("x", "y"), ("y", "x")])
def test_shuffling_shows_which_side_the_score_comes_from(knowing, idle):
    images = []
    for number in range(21):
        classes = torch.full((3,), number % 7)
        terms = {knowing: 9.0 * torch.eye(7)[classes], idle: torch.zeros(3, 7)}
        images.append((classes, terms["x"], terms["x"], terms["y"]))
    context = evaluated(images)["context"]
    assert context[f"{idle}_shuffled"] == context["log_loss"] < 0.01
    assert context[f"{knowing}_shuffled"] > 5
