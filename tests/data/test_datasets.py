"""Training on users' own data: checking, ids and classes, exclusion and sampling."""

import json
import shutil
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import (
    QUICK,
    command,
    edited,
    final,
    refusal,
    shared,
    words,
)
from detectron2.data.datasets import register_coco_instances
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from vc_rcnn_d2 import open_store
from vc_rcnn_d2.config import load_config
from vc_rcnn_d2.data.datasets import load_dataset
from vc_rcnn_d2.data.exclusion import Exclusions
from vc_rcnn_d2.data.loading import training_loader
from vc_rcnn_d2.data.scenes import CLASSES
from vc_rcnn_d2.stores.writing.state import training_images


def test_ids_crowds_and_category_order_change_nothing(train, validation, held_out, tmp_path):
    def as_users_write_it(content):
        for image in content["images"]:
            image["id"] = f"scene-{image['id']}"
        for one in content["annotations"]:
            one |= {
                "image_id": f"scene-{one['image_id']}",
                "category_id": 100 - 7 * one["category_id"],
            }
        for category in content["categories"]:
            category |= {"id": 100 - 7 * category["id"], "supercategory": "things"}
        content["categories"].insert(0, {"id": 0, "name": "things", "supercategory": "none"})
        content["annotations"].append(content["annotations"][0] | {"iscrowd": 1})

    command(*train(tmp_path / "run", *validation, TEST__SAMPLE_PERIOD=5))
    wanted = json.loads((tmp_path / "run/results.json").read_text())
    events = EventAccumulator(str(tmp_path / "run")).Reload().Tags()
    assert {"loss_self", "loss_context", "self_accuracy", "self/top1"} <= set(events["scalars"])
    assert events["images"] == ["self predictions"]

    other = edited(held_out, tmp_path / "other.json", as_users_write_it)
    assert load_dataset(other, [validation[3]]).class_names == CLASSES[::-1]
    flags = "--eval-only", "--val-json", other, *validation[2:]
    weights = tmp_path / "run/model_final.pth"
    command(*train(tmp_path / "eval", *flags, MODEL__WEIGHTS=weights))
    found = json.loads((tmp_path / "eval/results.json").read_text())
    assert all(found[task] == pytest.approx(wanted[task], nan_ok=True) for task in wanted)


def test_a_registered_dataset_trains_as_its_file_does(train, scenes, tmp_path):
    register_coco_instances("registered_scenes", {}, str(scenes), str(scenes.with_name("images")))
    command(*train(tmp_path / "file"))
    command(*train(tmp_path / "catalog", annotations=None, DATASETS__TRAIN=["registered_scenes"]))
    torch.testing.assert_close(final(tmp_path / "catalog").state, final(tmp_path / "file").state)


def test_fine_tuning_on_other_classes_keeps_the_backbone_and_box_head(train, scenes, tmp_path):
    command(*train(tmp_path / "first"))
    more = edited(
        scenes, tmp_path / "in.json", lambda c: c["categories"].append({"id": 9, "name": "whale"})
    )
    weights = tmp_path / "first/model_final.pth"
    command(
        *train(
            tmp_path / "second",
            annotations=more,
            MODEL__WEIGHTS=weights,
            SOLVER__BASE_LR=0.0,
            SEED=2,
        )
    )
    first, second = final(tmp_path / "first").state, final(tmp_path / "second").state
    assert all(torch.equal(first[key], second[key]) for key in first if "predictor" not in key)
    assert second["roi_heads.context_predictor.intervention.prior"].shape == (7,)


def karpathy(*splits):
    return json.dumps({"images": [{"cocoid": n, "split": one} for n, one in enumerate(splits)]})


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("ids.txt", "\ufeff1\r\n\r\nCOCO_val2014_000000000002.jpg\r\n"),
        ("ids.json", '[1, "2"]'),
        ("karpathy.json", karpathy("train", "val", "Test ", "restval")),
    ],
    ids=lambda value: value[:13],
)
def test_excluded_images_are_left_out_and_the_rest_recorded(name, text, train, tmp_path):
    (tmp_path / name).write_text(text, newline="")
    command(*train(tmp_path / "run", "--exclude-images", tmp_path / name, SOLVER__MAX_ITER=1))
    wanted = [str(key) for key in range(24) if key not in (1, 2)]
    assert (tmp_path / "run/trained_on.txt").read_text().split() == wanted
    assert final(tmp_path / "run").description.trained_on == wanted


def test_a_file_name_excludes_that_file_whatever_its_id(scenes, tmp_path):
    def renumber(content):
        for image in content["images"]:
            image["id"] += 1
        for annotation in content["annotations"]:
            annotation["image_id"] += 1

    source = open_store(edited(scenes, tmp_path / "in.json", renumber))
    (tmp_path / "list.txt").write_text("images\\5.PNG\n10\nCOCO_val2014_000000000024.jpg\n")
    rest = Exclusions([tmp_path / "list.txt"], [source]).remaining(source, {})
    gone = [name for key, name in source.names.items() if key not in rest]
    assert {Path(path).name for path in gone} == {"5.png", "9.png", "23.png"}


@pytest.mark.parametrize(
    ("text", "cause"), [("[]", "lists no images"), (karpathy("val", "tset"), "image number 2")]
)
def test_an_exclusion_that_would_leak_is_refused(text, cause, train, tmp_path):
    (tmp_path / "list.json").write_text(text)
    assert cause in refusal(*train(tmp_path / "run", "--exclude-images", tmp_path / "list.json"))


def test_the_training_ids_follow_the_features_into_other_formats(train, scenes, tmp_path):
    command(*train(tmp_path, SOLVER__MAX_ITER=1))
    inputs = {"boxes": scenes, "images": scenes.with_name("images")}
    command("extract", weights=tmp_path / "model_final.pth", **inputs, output=tmp_path / "npy")
    command("convert", tmp_path / "npy", boxes=scenes, format="tsv", output=tmp_path / "out.tsv")
    assert sorted(map(int, training_images(tmp_path / "out.tsv"))) == list(range(24))


def test_an_epoch_has_each_image_once_and_rare_classes_can_repeat(scenes):
    dataset = load_dataset(scenes, [scenes.with_name("images")])
    cfg = load_config("vc_R_101_FPN.yaml", words(QUICK | {"SOLVER.IMS_PER_BATCH": 1}))
    with_boxes = [place for place, image in enumerate(dataset.images) if len(image.boxes)]

    def first_epoch():
        return [
            batch[0]["image_id"] for batch in islice(training_loader(dataset, cfg), len(with_boxes))
        ]

    assert first_epoch() != sorted(first_epoch()) == with_boxes
    cfg.merge_from_list(
        [
            "DATALOADER.SAMPLER_TRAIN",
            "RepeatFactorTrainingSampler",
            "DATALOADER.REPEAT_THRESHOLD",
            1.0,
        ]
    )
    assert len(set(first_epoch())) < len(with_boxes)


@pytest.mark.parametrize(
    "name",
    ["labelme/annotations.json", "lvis/lvis_val_100.json", "roboflow/_annotations.coco.json"],
)
def test_real_exports_train_once_reduced_to_the_images_present(name, train, tmp_path):
    annotations = shared("data/exports") / name
    present = {path.name[-12:] for path in annotations.parent.rglob("*.jpg")}

    def reduce(content):
        content["images"] = [one for one in content["images"] if one["file_name"][-12:] in present]
        kept = {one["id"] for one in content["images"]}
        content["annotations"] = [one for one in content["annotations"] if one["image_id"] in kept]

    reduced = edited(annotations, tmp_path / "reduced.json", reduce)
    command(*train(tmp_path / "run", annotations=reduced, images=annotations.parent))
    assert "pieces" not in final(tmp_path / "run").description.class_names
    assert json.loads((tmp_path / "run/metrics.json").read_text().splitlines()[-1])["loss_self"] > 0


def test_validation_pictures_that_were_trained_on_are_refused(train, scenes, held_out, tmp_path):
    """The copies have other ids, names and folders, while two other pictures share an id."""
    copy = shutil.copytree(held_out.parent, tmp_path / "val")

    def number_from_zero(content):
        for entry in content["images"]:
            entry["id"] -= 1_000_000
        for entry in content["annotations"]:
            entry["image_id"] -= 1_000_000

    flags = (
        "--val-json",
        edited(held_out, copy / "val.json", number_from_zero),
        "--val-images",
        copy,
    )
    command(*train(tmp_path / "run", *flags, SOLVER__MAX_ITER=1))
    for key in (5, 6):
        shutil.copy(
            scenes.with_name("images") / f"{key + 10}.png", copy / f"images/100000{key}.png"
        )
    assert "2 of the 12 validation" in refusal(*train(tmp_path / "again", *flags))
    evaluating = train(tmp_path / "run", "--eval-only", "--resume", *flags, annotations=None)
    assert "2 of the 12 validation" in refusal(*evaluating)


def test_the_default_recipe_stays_clear_of_val2014_and_the_papers_is_named():
    default = load_config("vc_R_101_FPN.yaml")
    assert list(default.DATASETS.TRAIN) == ["coco_2014_train"]
    paper = load_config("vc_R_101_FPN_paper_trainval.yaml")
    assert list(paper.DATASETS.TRAIN) == ["coco_2014_train", "coco_2014_val"]
    assert paper.MODEL == default.MODEL and paper.SOLVER == default.SOLVER


def test_epochs_differ_in_order_and_half_of_the_images_are_flipped(scenes):
    dataset = load_dataset(scenes, [scenes.with_name("images")])
    settings = {"SOLVER.IMS_PER_BATCH": 1, "INPUT.MIN_SIZE_TRAIN": [96]}
    count = sum(len(image.boxes) > 0 for image in dataset.images)
    loader = training_loader(dataset, load_config("vc_R_101_FPN.yaml", words(QUICK | settings)))
    drawn = [batch[0] for batch in islice(loader, 2 * count)]
    first, second = np.reshape([one["image_id"] for one in drawn], (2, count)).tolist()
    assert first != second and sorted(first) == sorted(second)
    moved = [
        (one["instances"].gt_boxes.tensor.numpy() != dataset.images[one["image_id"]].boxes).any()
        for one in drawn
    ]
    assert 0.3 < np.mean(moved) < 0.7
