"""Images side by side on a CPU give what they give one at a time."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from conftest import assert_same, command, contents, write_checkpoint

from vc_rcnn_d2 import FeatureExtractor, open_store
from vc_rcnn_d2.extraction.detectors import Detector
from vc_rcnn_d2.kernels import winograd


@pytest.fixture
def alone_and_in_lanes(tmp_path, monkeypatch):
    """Runs a command on one thread and on two, and gives both outputs."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    before = torch.get_num_threads()

    def run(watched, *arguments, suffix="", **values):
        callers, work = set(), getattr(*watched)
        monkeypatch.setattr(
            *watched, lambda *given: callers.add(threading.current_thread()) or work(*given)
        )
        outputs = [tmp_path / f"{threads}{suffix}" for threads in (1, 2)]
        for threads, output in enumerate(outputs, 1):
            torch.set_num_threads(threads)
            command(*arguments, output=output, **values)
            assert bool(callers - {threading.main_thread()}) == (threads == 2)
        with ThreadPoolExecutor() as later:
            assert later.submit(torch.get_num_threads).result() == 2
        return outputs

    yield run
    torch.set_num_threads(before)


@pytest.fixture
def finding(detector, monkeypatch):
    monkeypatch.setattr(Detector, "shares_cores_badly", True)
    return "--detector", detector, "--detector-config", detector.with_suffix(".yaml")


def test_a_resnet(alone_and_in_lanes, job, tmp_path, monkeypatch):
    monkeypatch.setattr(winograd, "pays_here", lambda: True)
    weights = write_checkpoint(tmp_path / "large.pth", {"INPUT.MIN_SIZE_TEST": 400})
    outputs = alone_and_in_lanes((FeatureExtractor, "forward"), *job, weights=weights)
    assert_same(*map(contents, outputs))


def test_a_vit(alone_and_in_lanes, job, train_frozen, tmp_path):
    command(*train_frozen(tmp_path / "run"))
    weights = tmp_path / "run/model_final.pth"
    outputs = alone_and_in_lanes((FeatureExtractor, "forward"), *job, weights=weights)
    assert_same(*map(contents, outputs))


def test_a_detector_before_the_model(alone_and_in_lanes, job, finding):
    outputs = alone_and_in_lanes((Detector, "find"), *job[:-2], *finding)
    assert_same(*map(contents, outputs))
    alone, in_lanes = (open_store(f"{one}_boxes") for one in outputs)
    for key in alone.names:
        np.testing.assert_allclose(alone[key].boxes, in_lanes[key].boxes, atol=0.02)


def test_a_detector_alone(alone_and_in_lanes, scenes, finding):
    line = "detect", *finding, "--images", scenes.parent / "images", "--score-threshold", 0.1
    alone, in_lanes = (
        [
            [one["image_id"], one["category_id"], *one["bbox"]]
            for one in json.loads(output.read_text())["annotations"]
        ]
        for output in alone_and_in_lanes((Detector, "find"), *line, suffix=".json")
    )
    assert len(alone) >= 24
    np.testing.assert_allclose(alone, in_lanes, atol=0.02)
