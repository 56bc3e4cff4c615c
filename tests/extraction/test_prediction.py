"""The tables in a checkpoint, and `predict`."""

import gzip
import json

import numpy as np
import pytest
from conftest import command, final, refusal
from PIL import Image

from vc_rcnn_d2 import FeatureExtractor, InputError, open_store
from vc_rcnn_d2.confounders.tables import Tables
from vc_rcnn_d2.data.scenes import CLASSES
from vc_rcnn_d2.extraction.prediction import Prediction
from vc_rcnn_d2.weights import read_weights

BOXES = [[3, 4, 40, 30], [20, 10, 64, 48]]


def write_labels(path, images):
    lines = (
        json.dumps({"image_id": key, "labels": labels}) + "\r\n\r\n"
        for key, labels in images.items()
    )
    path.write_bytes(gzip.compress("".join(lines).encode("utf-8-sig")))
    return path


def test_a_prediction_is_the_posterior_times_the_checkpoints_tables(
    train, scenes, tmp_path, capsys
):
    command(*train(tmp_path))
    command("export", weights=tmp_path / "model_final.pth", output=tmp_path / "export")
    images = [set(record.labels) for record in open_store(scenes).values()]
    counted = [
        [np.mean([y in one for one in images if x in one]) for y in CLASSES] for x in CLASSES
    ]
    photo, extractor = (
        scenes.with_name("images") / "0.png",
        FeatureExtractor.from_checkpoint(tmp_path / "export"),
    )
    answer = extractor.predict(photo, BOXES)
    assert extractor.class_names == CLASSES and extractor.predict(photo, []).observed.shape == (
        0,
        6,
    )
    for array in (answer.classes, answer.observed, answer.intervened):
        assert array.dtype == np.float32 and array.shape == (2, 6)
    np.testing.assert_allclose(answer.classes.sum(1), 1, atol=1e-6)
    np.testing.assert_allclose(answer.observed, answer.classes @ counted, atol=1e-6)
    np.testing.assert_allclose(
        answer.intervened, answer.classes @ final(tmp_path).tables.intervened
    )

    capsys.readouterr()
    command(
        "predict",
        photo,
        "--json",
        "--box",
        *BOXES[0],
        "--box",
        *BOXES[1],
        weights=tmp_path / "export",
    )
    np.testing.assert_allclose(json.loads(capsys.readouterr().out)["intervened"], answer.intervened)
    command(
        "predict",
        photo,
        "--box",
        0,
        0,
        128,
        96,
        weights=tmp_path / "export",
        draw=tmp_path / "out.png",
    )
    assert (
        "Box 1 (0, 0, 128, 96)" in capsys.readouterr().out
        and Image.open(tmp_path / "out.png").width > 999
    )
    assert "not the photograph's" in refusal(
        "predict", photo, weights=tmp_path / "export", draw=photo
    )


def test_companions_are_ranked_by_lift_and_need_support():
    together = np.diag([100, 700, 50, 5])
    together[0, 1:] = 95, 30, 4
    observed = np.float32([[1, 0.95, 0.3, 0.04]] * 4)
    tables = Tables(observed, np.float32([[1, 0.95, 0.02, 0.04]] * 4), together, np.array(1000))
    answer = Prediction(list("abcd"), np.float32([[1, 0, 0, 0]]), tables)
    assert [(one.name, one.support) for one in answer.companions(0, "observed")] == [
        ("c", 30),
        ("b", 95),
    ]
    assert [one.name for one in answer.companions(0, "intervened")] == ["b"]


def test_tables_come_from_a_larger_file_without_its_held_out_images(train, validation, tmp_path):
    images = {key: ["whale", *CLASSES[key % 5 :]] for key in range(100, 200)}
    labels = write_labels(tmp_path / "labels.jsonl.gz", images | {1_000_003: ["boat"], 7: ["boat"]})
    (tmp_path / "skip.txt").write_text("7")
    flags = *validation, "--labels", labels, "--exclude-images", tmp_path / "skip.txt"
    command(*train(tmp_path / "run", *flags, MODEL__VC__CONTEXT="backdoor"))
    weights = final(tmp_path / "run")
    assert weights.tables.images == 100 and weights.tables.together.diagonal().tolist() == [
        20,
        40,
        60,
        80,
        100,
        100,
    ]
    np.testing.assert_array_equal(
        weights.state["roi_heads.context_predictor.rows"], weights.tables.intervened
    )

    write_labels(labels, images | {99: ["boat"]})
    assert "the tables' labels" in refusal(
        *train(tmp_path / "run", *flags, "--resume", MODEL__VC__CONTEXT="backdoor")
    )
    write_labels(labels, {1: ["Boat"]})
    assert "lacks some of the model's classes" in refusal(*train(tmp_path / "other", *flags))


def test_a_model_with_no_tables_gives_classes_and_says_how_to_get_the_rest(
    checkpoint, scenes, tmp_path, capsys
):
    photo = scenes.with_name("images") / "0.png"
    answer = FeatureExtractor.from_checkpoint(checkpoint).predict(photo, BOXES)
    assert answer.classes.shape == (2, 6)
    with pytest.raises(InputError, match="vc-rcnn export.*--labels"):
        _ = answer.intervened
    command("predict", photo, "--box", *BOXES[0], weights=checkpoint, draw=tmp_path / "out.png")
    assert "vc-rcnn export" in capsys.readouterr().err
    command("export", weights=checkpoint, labels=scenes, output=tmp_path / "new")
    assert read_weights(tmp_path / "new").tables.images == 24
