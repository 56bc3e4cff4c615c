"""The ONNX graph, run by the example, against the extractor."""

import runpy

import numpy as np
import pytest
from conftest import ROOT, command, refusal
from PIL import Image

from vc_rcnn_d2 import FeatureExtractor

onnxruntime = pytest.importorskip("onnxruntime", reason='needs the "onnx" extra and onnxruntime')


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["vit", "convnext"])
def test_any_size_and_number_of_boxes(kind, train_frozen, trunk, tmp_path):
    command(*train_frozen(tmp_path, MODEL__TIMM__NAME=trunk(kind)))
    command(
        "export",
        weights=tmp_path / "model_final.pth",
        format="onnx",
        output=tmp_path / "model.onnx",
    )
    session, random = (
        onnxruntime.InferenceSession(tmp_path / "model.onnx"),
        np.random.default_rng(0),
    )
    features = runpy.run_path(ROOT / "examples/onnx_features.py")["features"]
    extractor = FeatureExtractor.from_checkpoint(tmp_path / "model_final.pth", "fp32")
    for (width, height), count in [((200, 90), 1), ((77, 300), 9), ((64, 64), 40), ((400, 30), 2)]:
        Image.fromarray(random.integers(256, size=(height, width, 3), dtype=np.uint8)).save(
            photo := tmp_path / "photo.png"
        )
        boxes = np.sort(random.uniform(0, (width, height), (count, 2, 2)), 1).reshape(-1, 4)
        np.testing.assert_allclose(
            features(session, photo, boxes), extractor(photo, boxes), atol=1e-4
        )


def test_a_resnet_is_refused(checkpoint, tmp_path):
    assert "timm trunk" in refusal("export", weights=checkpoint, output=tmp_path / "model.onnx")
