"""The dictionary, from the warm-up and from `vc-rcnn dictionary`."""

import json

import numpy as np
import torch
from conftest import (
    command,
    edited,
    final,
    refusal,
)
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.modeling import build_model
from detectron2.structures import Boxes

from vc_rcnn_d2 import FeatureExtractor
from vc_rcnn_d2.config import load_config
from vc_rcnn_d2.data.datasets import load_dataset
from vc_rcnn_d2.data.loading import evaluation_loader
from vc_rcnn_d2.dictionary import Dictionary
from vc_rcnn_d2.weights import read_weights


def class_means(dataset, features):
    classes = np.concatenate([image.classes for image in dataset.images])
    return np.stack([np.concatenate(features)[classes == number].mean(0) for number in range(6)])


def test_the_dictionary_is_the_class_means_at_the_end_of_the_warm_up(train, scenes, tmp_path):
    command(*train(tmp_path))
    extractor = FeatureExtractor.from_checkpoint(tmp_path / "model_0000001.pth", "fp32")
    dataset = load_dataset(scenes, [scenes.with_name("images")])
    wanted = class_means(dataset, [extractor(image.path, image.boxes) for image in dataset.images])
    state = final(tmp_path).state
    np.testing.assert_allclose(
        state["roi_heads.context_predictor.intervention.dictionary"], wanted, atol=1e-4
    )
    counts = np.bincount(
        [one["category_id"] - 1 for one in json.loads(scenes.read_text())["annotations"]]
    )
    np.testing.assert_allclose(
        state["roi_heads.context_predictor.intervention.prior"], counts / counts.sum()
    )


def test_the_variants_share_their_warm_up(train, tmp_path):
    for context in ("intervention", "correlation", "none"):
        command(*train(tmp_path / context, MODEL__VC__CONTEXT=context, SOLVER__CHECKPOINT_PERIOD=2))
    states = [read_weights(path).state for path in tmp_path.glob("*/model_0000001.pth")]
    weights = [state["roi_heads.box_head.fc1.weight"] for state in states]
    assert len(weights) == 3 and all(torch.equal(one, weights[0]) for one in weights)


def test_a_detectors_dictionary_is_its_stock_class_means_and_trains(
    detector, train, scenes, tmp_path
):
    config, images = detector.with_suffix(".yaml"), scenes.with_name("images")
    unused = edited(
        scenes, tmp_path / "in.json", lambda c: c["categories"].append({"id": 9, "name": "whale"})
    )
    command(
        "dictionary",
        weights=detector,
        config_file=config,
        precision="fp32",
        train_json=unused,
        train_images=images,
        output=tmp_path / "z.npz",
    )
    cfg, dataset = load_config(config), load_dataset(scenes, [images])
    model = build_model(cfg).eval().requires_grad_(False)
    DetectionCheckpointer(model).load(str(detector))
    heads, features = model.roi_heads, []
    for batch in evaluation_loader(dataset, cfg):
        levels = model.backbone(model.preprocess_image(batch).tensor)
        boxes = [Boxes(batch[0]["instances"].gt_boxes.tensor)]
        features.append(
            heads.box_head(heads.box_pooler([levels[n] for n in heads.box_in_features], boxes))
        )
    dictionary = Dictionary.load(tmp_path / "z.npz")
    np.testing.assert_allclose(dictionary.entries[:6], class_means(dataset, features), atol=1e-4)
    assert not dictionary.entries[6].any() and dictionary.prior[6] == 0

    command(*train(tmp_path / "run", annotations=unused, MODEL__VC__DICTIONARY=tmp_path / "z.npz"))
    kept = final(tmp_path / "run").state["roi_heads.context_predictor.intervention.dictionary"]
    np.testing.assert_array_equal(kept, dictionary.entries)
    message = refusal(*train(tmp_path / "other", MODEL__VC__DICTIONARY=tmp_path / "z.npz"))
    assert "for other classes" in message and "whale" in message


def test_fine_tuning_takes_the_dictionary_and_prior_from_the_new_data(train, held_out, tmp_path):
    command(*train(tmp_path / "first"))
    weights, images = tmp_path / "first/model_final.pth", held_out.with_name("images")
    command(
        *train(tmp_path / "second", annotations=held_out, images=images, MODEL__WEIGHTS=weights)
    )
    extractor, dataset = (
        FeatureExtractor.from_checkpoint(weights, "fp32"),
        load_dataset(held_out, [images]),
    )
    wanted = class_means(dataset, [extractor(image.path, image.boxes) for image in dataset.images])
    state, counts = final(tmp_path / "second").state, dataset.class_counts()
    prefix = "roi_heads.context_predictor.intervention"
    np.testing.assert_allclose(state[f"{prefix}.dictionary"], wanted, atol=1e-4)
    np.testing.assert_allclose(state[f"{prefix}.prior"], counts / counts.sum())
