"""NCC and the collider filter, with a briefly trained network."""

import json

import numpy as np
import pytest
import torch
from conftest import command

from vc_rcnn_d2.confounders import ncc as ncc_module
from vc_rcnn_d2.confounders.colliders import collider_scores
from vc_rcnn_d2.confounders.synthetic_pairs import samples
from vc_rcnn_d2.weights import read_weights


@pytest.fixture(scope="module")
def ncc():
    return ncc_module.train_ncc(steps=200)[0]


@pytest.mark.slow
def test_it_learns_which_is_the_cause(ncc):
    x, y = torch.from_numpy(samples(7, 200, 256)).unbind(2)
    forwards, backwards = ncc.causation(3 * x + 5, y), ncc.causation(y, x)
    assert (forwards > backwards).float().mean() > 0.65
    torch.testing.assert_close(forwards + backwards, torch.ones(200), atol=1e-4, rtol=0)


@pytest.mark.slow
def test_the_score_is_the_best_entrys_weaker_arrow(ncc):
    torch.manual_seed(0)
    features, entries = torch.rand(3, 200) ** 2, torch.randn(7, 200)
    arrows = [[float(ncc.causation(x[None], z[None])) for z in entries] for x in features]
    wanted = [[max(map(min, one, other)) for other in arrows] for one in arrows]
    np.testing.assert_allclose(collider_scores(ncc, features, entries), wanted, atol=1e-5)


@pytest.mark.slow
def test_the_filter_reaches_the_loss_and_resumes(ncc, train, scenes, tmp_path, monkeypatch):
    trainings = []
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(ncc_module, "train_ncc", lambda seed: (trainings.append(seed) or ncc, 0))
    settings = {
        "MODEL__VC__NCC__ENABLED": True,
        "MODEL__VC__NCC__DROPPED_SHARE": 0.3,
        "SOLVER__CHECKPOINT_PERIOD": 4,
    }
    command(*train(tmp_path / "plain"))
    command(*train(tmp_path / "ncc", **settings))
    plain, filtered = (
        read_weights(tmp_path / name / "model_final.pth") for name in ("plain", "ncc")
    )
    key = "roi_heads.context_predictor.centre.weight"
    assert not torch.equal(plain.state[key], filtered.state[key])
    counts = np.bincount([one["image_id"] for one in json.loads(scenes.read_text())["annotations"]])
    dropped = sum(map(len, filtered.training_state["dropped_pairs"].values()))
    assert dropped / (counts * (counts - 1)).sum() == pytest.approx(0.3, abs=0.05)

    for gone in (["model_final.pth"], ["model_final.pth", "model_0000003.pth"]):
        for name in gone:
            (tmp_path / "ncc" / name).unlink()
        command(*train(tmp_path / "ncc", "--resume", **settings))
        assert torch.equal(
            read_weights(tmp_path / "ncc/model_final.pth").state[key], filtered.state[key]
        )
    assert trainings == [0]  # It was cached.
