"""Photographs as people have them, with no boxes and no model of their own."""

import base64
import json

import numpy as np
import pytest
from conftest import ROOT, command, final, refusal, shared
from PIL import Image

from vc_rcnn_d2 import FeatureExtractor, open_store
from vc_rcnn_d2.data.images import load_image
from vc_rcnn_d2.weights import SHIPPED, read_weights

# Generated: 96 x 64 and black, with a white top left quarter, and EXIF orientation 6.
HEIC = base64.b64decode(
    "AAAAHGZ0eXBoZWljAAAAAG1pZjFoZWljbWlhZgAAAaFtZXRhAAAAAAAAACFoZGxyAAAAAAAAAABwaWN0AAAAAAAAAAAA"
    "AAAAAAAAADRpbG9jAAAAAERAAAIAAQAAAAABxQABAAAAAAAAAMcAAgAAAAACjAABAAAAAAAAACQAAAA4aWluZgAAAAAA"
    "AgAAABVpbmZlAgAAAAABAABodmMxAAAAABVpbmZlAgAAAQACAABFeGlmAAAAAA5waXRtAAAAAAABAAAA4GlwcnAAAADA"
    "aXBjbwAAAHhodmNDAQNwAAAAkAAAAAAAHvAA/P34+AAADwNgAAEAGEABDAH//wNwAAADAJAAAAMAAAMAHroCQGEAAQAr"
    "QgEBA3AAAAMAkAAAAwAAAwAeoDCBBZbqSSmubgIaDAgAAAMAyAAAAwAIQGIAAQAHRAHBcrAiQAAAABNjb2xybmNseAAB"
    "AA0ABoAAAAAUaXNwZQAAAAAAAABgAAAAQAAAABBwaXhpAAAAAAMICAgAAAAJaXJvdAMAAAAYaXBtYQAAAAAAAAABAAEF"
    "gQIDBIUAAAAaaXJlZgAAAAAAAAAOY2RzYwACAAEAAQAAAPNtZGF0AAAAwygBrwngx4+FNKXeP8S8MZAy///2wHyQkCci"
    "iuDmS2itxFOtnCV3SU61kaSutHbhY/52tqPjwgsg5UWIO+fYnA+cpxAGn+L14H/4D/zUP+Uch/8CAJ8twqPUzIgDH7yG"
    "i9rNrca/F6Z2Ht/nhy8b///TJEGicp70lqEXdXzr6y4j5ERjO3wwQyeKJHhYCPxYSwAhEQW7/5VAWCryhRgbv3DQFlzp"
    "Q6Fmv9Mlgt7Uwdmc4K68xP3pmW40Gi8+eK/vndiRQAAAAAZFeGlmAABNTQAqAAAACAABARIAAwAAAAEABgAAAAAAAA=="
)
STORED = np.zeros((64, 96, 3), np.uint8)
STORED[:32, :48] = 255


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "photos/2026").mkdir(parents=True)
    exif = Image.Exif()
    exif[274] = 6
    for name in ("IMG_1.JPG", "2026/IMG_1.avif"):
        Image.fromarray(STORED).save(tmp_path / "photos" / name, exif=exif.tobytes())
    (tmp_path / "photos/IMG_1.HEIC").write_bytes(HEIC)
    for name in ("notes.txt", "IMG_1.MOV", "._IMG_1.JPG"):
        (tmp_path / "photos" / name).write_text("no picture")
    return tmp_path / "photos"


@pytest.mark.parametrize("name", ["IMG_1.HEIC", "2026/IMG_1.avif"])
def test_phones_pictures_stand_upright(name, photos):
    assert np.abs(load_image(photos / name) - np.rot90(STORED, -1).astype(int)).mean() < 3


def test_grids_of_nested_files_with_one_stem(photos, checkpoint, tmp_path):
    job = "extract", "--weights", checkpoint, "--images", photos, "--output", tmp_path / "out"
    command(*job, "--grid", 1, 2)
    store = open_store(tmp_path / "out")
    assert {record.image_name for record in store.values()} == {
        "IMG_1.JPG",
        "IMG_1.HEIC",
        "2026/IMG_1.avif",
    }
    record, extractor = store["IMG_1_HEIC"], FeatureExtractor.from_checkpoint(checkpoint)
    assert record.boxes[:3].tolist() == [[0, 0, 64, 96], [0, 0, 32, 48], [32, 0, 64, 48]]
    np.testing.assert_allclose(
        record.features, extractor(photos / record.image_name, record.boxes), atol=1e-3
    )
    assert "boxes differs" in refusal(*job, "--grid", 1)


def test_detected_labels_are_enough_to_train_on(detector, job, train, tmp_path):
    images, boxes = tmp_path / "in/images", tmp_path / "boxes.json"
    finding = {"detector": detector, "detector_config": detector.with_suffix(".yaml")}
    finding |= {"images": images, "output": boxes, "score_threshold": 0.1}
    (images / "cut.png").write_text("no picture")
    assert "image cut:" in refusal("detect", **finding)
    (images / "cut.png").unlink()
    command("detect", **finding)
    content = json.loads(boxes.read_text())
    assert "Model-labelled" in content["info"]["description"] and len(content["images"]) == 24
    assert min(one["score"] for one in content["annotations"]) >= 0.1
    assert "will not be touched" in refusal("detect", **finding)
    command(
        *train(
            tmp_path / "run",
            "--export",
            tmp_path / "mine.safetensors",
            annotations=boxes,
            images=images,
            SOLVER__MAX_ITER=1,
        )
    )
    assert sum(final(tmp_path / "run").description.class_counts) == len(content["annotations"])
    command(*job[:-1], boxes, weights=tmp_path / "mine.safetensors", output=tmp_path / "out")
    command("detect", **finding | {"output": tmp_path / "none.json", "score_threshold": 1.1})
    assert json.loads((tmp_path / "none.json").read_text())["annotations"] == []


def test_offline_one_message_says_what_to_fetch(job, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    for line, name in [
        (job[:1], "timm/vit_small_patch14_dinov2.lvd142m"),
        (job[:3], "facebook/detr-resnet-50"),
    ]:
        message = refusal(*line, images=tmp_path / "in", output=tmp_path / "out")
        assert f"https://huggingface.co/{name}" in message and "VC_RCNN_MODELS" in message


def test_the_shipped_model_is_small_and_has_its_tables_and_its_notice():
    weights = read_weights(SHIPPED)
    assert SHIPPED.stat().st_size <= 6_000_000 and weights.tables.intervened.shape == (80, 80)
    assert "CC BY 4.0" in SHIPPED.with_name("NOTICE").read_text()
    assert f"{len(weights.description.trained_on):,}" in (ROOT / "docs/model.md").read_text()


def test_the_shipped_model_has_seen_no_test_image():
    held_out = {*shared("data/karpathy-test-ids.txt").read_text().split()}
    held_out |= {*open_store(shared("data/coco-mini/instances_val.json"))}
    weights, labelled = (
        read_weights(SHIPPED),
        open_store(shared("data/coco-train2017-labels.jsonl.gz")),
    )
    assert not held_out.intersection(weights.description.trained_on)
    assert weights.tables.images == len(labelled.keys() - held_out)


@pytest.mark.slow
def test_a_photograph_in_and_a_prediction_out(tmp_path, capsys):
    pytest.importorskip("transformers", reason='needs the "models" extra')
    command(
        "predict", shared("data/coco-full-size/images/000000001818.jpg"), draw=tmp_path / "out.png"
    )
    assert "): zebra" in capsys.readouterr().out.splitlines()[0]
