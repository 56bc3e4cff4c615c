"""`vc-rcnn train` and `vc-rcnn dictionary`, on generated scenes."""

import json
import shutil
import signal
import socket
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import QUICK, ROOT, command, edited, needs_gpu, refusal, shared, torchrun, words
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.data.datasets import register_coco_instances
from detectron2.modeling import build_model
from detectron2.structures import Boxes
from interruptions import interrupt, start
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from vc_rcnn_d2 import FeatureExtractor
from vc_rcnn_d2.data.datasets import load_coco
from vc_rcnn_d2.data.exclusion import without_listed
from vc_rcnn_d2.data.loading import evaluation_loader, training_loader
from vc_rcnn_d2.data.scenes import CLASSES
from vc_rcnn_d2.dictionary import Dictionary
from vc_rcnn_d2.recipes import load_config
from vc_rcnn_d2.stores.output import training_images
from vc_rcnn_d2.weights import read_weights


def final(folder):
    return read_weights(folder / "model_final.pth")


def class_means(dataset, features):
    classes = np.concatenate([image.classes for image in dataset.images])
    return np.stack([np.concatenate(features)[classes == number].mean(0) for number in range(6)])


def test_the_dictionary_is_the_class_means_at_the_end_of_the_warm_up(train, scenes, tmp_path):
    command(*train(tmp_path))
    extractor = FeatureExtractor.from_checkpoint(tmp_path / "model_0000001.pth", "fp32")
    dataset = load_coco(scenes, [scenes.with_name("images")])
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
    cfg, dataset = load_config(config), load_coco(scenes, [images])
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


def test_a_run_killed_ten_times_ends_with_the_same_bits(train, tmp_path):
    settings = {
        "SOLVER__MAX_ITER": 44,
        "SOLVER__STEPS": [30],
        "SOLVER__CHECKPOINT_PERIOD": 2,
        "SOLVER__PRECISION": "auto",
        "DATALOADER__NUM_WORKERS": 2,
    }
    command(*train(tmp_path / "calm", **settings))
    arguments, random = train(tmp_path / "run", "--resume", **settings), np.random.default_rng(0)

    def steps_saved():
        return max((path.name for path in tmp_path.glob("run/model_0*.pth")), default="")

    for _ in range(10):
        before = steps_saved()
        code = interrupt(
            start(*arguments), lambda before=before: steps_saved() > before, random.uniform(0, 0.04)
        )
        assert code == -signal.SIGKILL
    command(*arguments)
    torch.testing.assert_close(
        final(tmp_path / "run").state, final(tmp_path / "calm").state, rtol=0, atol=0
    )
    assert len(list(tmp_path.glob("run/*.pth"))) <= 4 and not list(
        tmp_path.glob("run/.*.unfinished")
    )


def test_sigterm_saves_and_a_drawn_seed_is_resumed(train, tmp_path):
    settings = {
        "SOLVER__MAX_ITER": 40,
        "DATALOADER__NUM_WORKERS": 1,
        "MODEL__VC__CONTEXT": "correlation",
        "SOLVER__OPTIMIZER": "adamw",
    }
    arguments = train(tmp_path / "run", "--resume", SEED=-1, **settings)
    metrics = tmp_path / "run/metrics.json"
    code = interrupt(
        start(*arguments), lambda: metrics.exists() and metrics.stat().st_size, 0, signal.SIGTERM
    )
    assert code == 128 + signal.SIGTERM and len(list(tmp_path.glob("run/model_0*.pth"))) == 1
    command(*arguments)
    seed = final(tmp_path / "run").training_state["identity"]["SEED"]
    command(*train(tmp_path / "calm", SEED=seed, **settings))
    torch.testing.assert_close(
        final(tmp_path / "run").state, final(tmp_path / "calm").state, rtol=0, atol=0
    )


@pytest.mark.parametrize("launcher", ["flags", "machines", "torchrun"])
def test_two_processes_match_one(launcher, train, scenes, tmp_path):
    """Many steps here give a rank no pairs or no boxes, and one rank has no validation image."""

    def thin_out(content):
        content["annotations"] = [one for one in content["annotations"] if one["image_id"] % 3]

    def first_image(content):
        content["images"] = content["images"][:1]
        content["annotations"] = [one for one in content["annotations"] if one["image_id"] == 0]

    flags = (
        "--val-json",
        edited(scenes, tmp_path / "val.json", first_image),
        "--val-images",
        scenes.with_name("images"),
    )
    settings = {
        "annotations": edited(scenes, tmp_path / "train.json", thin_out),
        "SOLVER__IMS_PER_BATCH": 2,
        "DATALOADER__FILTER_EMPTY_ANNOTATIONS": False,
    }
    command(*train(tmp_path / "one", *flags, **settings))
    if launcher == "flags":
        command(*train(tmp_path / "two", *flags, "--num-gpus", 2, **settings))
    elif launcher == "machines":
        with socket.create_server(("127.0.0.1", 0)) as free:
            flags += "--num-machines", 2, "--dist-url", f"tcp://127.0.0.1:{free.getsockname()[1]}"
        machines = [
            start(*train(tmp_path / "two", *flags, "--machine-rank", rank, **settings))
            for rank in (0, 1)
        ]
        assert [interrupt(one, lambda: False, 0) for one in machines] == [0, 0]
    else:
        torchrun(2, "train_net.py", *train(tmp_path / "two", *flags, **settings)[1:])
    torch.testing.assert_close(
        final(tmp_path / "two").state, final(tmp_path / "one").state, rtol=1e-5, atol=1e-5
    )
    one, two = (
        json.loads((tmp_path / name / "results.json").read_text()) for name in ("one", "two")
    )
    assert two["context"] == pytest.approx(one["context"], abs=1e-4) and two["self"] == one["self"]


@needs_gpu
def test_a_gpu_trains_as_the_cpu_does_also_through_nccl(train, validation, tmp_path):
    command(*train(tmp_path / "cpu"))
    arguments = train(tmp_path / "gpu", *validation, MODEL__DEVICE="cuda", TEST__SAMPLE_PERIOD=3)
    torchrun(1, "train_net.py", *arguments[1:])
    torch.testing.assert_close(
        final(tmp_path / "gpu").state, final(tmp_path / "cpu").state, rtol=1e-2, atol=1e-3
    )


def test_a_directory_with_a_run_is_not_overwritten_or_resumed_otherwise(train, tmp_path):
    command(*train(tmp_path))
    assert "already holds a run" in refusal(*train(tmp_path))
    assert "IMS_PER_BATCH was 4" in refusal(*train(tmp_path, "--resume", SOLVER__IMS_PER_BATCH=2))
    command(*train(tmp_path, "--resume", SOLVER__MAX_ITER=9))
    assert final(tmp_path).training_state["steps_done"] == 9


def test_moments_stay_with_their_weights_when_a_resume_regroups_the_rates(train, tmp_path):
    command(*train(tmp_path, SOLVER__MAX_ITER=3))
    command(*train(tmp_path, "--resume", SOLVER__TRUNK_LR_FACTOR=0.5))
    weights = final(tmp_path)
    moments = weights.training_state["optimizer"]
    assert "roi_heads.box_head.fc1.weight" in moments
    assert all(
        own["momentum_buffer"].shape == weights.state[key].shape for key, own in moments.items()
    )


def test_a_cosine_run_shorter_than_its_warm_up_still_learns(train, tmp_path):
    command(
        *train(
            tmp_path,
            SOLVER__LR_SCHEDULER_NAME="WarmupCosineLR",
            SOLVER__WARMUP_ITERS=100,
            SOLVER__WARMUP_FACTOR=0.001,
        )
    )
    assert final(tmp_path).state["roi_heads.self_predictor.bias"].abs().max() > 1e-4


def test_divergence_names_the_images_and_leaves_a_sound_checkpoint(train, tmp_path, capsys):
    command(*train(tmp_path, SOLVER__MAX_ITER=4))
    message = refusal(*train(tmp_path, "--resume", SOLVER__BASE_LR=1e12, SOLVER__MAX_ITER=20))
    assert "learning rate" in message and ".png" in message
    assert "Traceback" not in "".join(capsys.readouterr())
    command(*train(tmp_path, "--resume"))
    assert all(tensor.isfinite().all() for tensor in final(tmp_path).state.values())


def test_all_problems_in_the_data_are_reported_before_any_work(train, scenes, tmp_path):
    def spoil(content):
        content["annotations"][0]["bbox"][2] = float("nan")
        content["annotations"][-1]["category_id"] = 99
        content["images"][4]["file_name"] = "gone.png"
        content["images"][5]["height"] = 500

    message = refusal(
        *train(tmp_path / "run", annotations=edited(scenes, tmp_path / "bad.json", spoil))
    )
    for part in (
        "bad.json has 4",
        "image 0: Box 0",
        "not finite",
        "category 99",
        "gone.png",
        "another shape",
    ):
        assert part in message
    empty = edited(scenes, tmp_path / "empty.json", lambda content: content["annotations"].clear())
    assert "has no boxes" in refusal(*train(tmp_path / "run", annotations=empty))
    assert not (tmp_path / "run").exists()


def test_ids_crowds_and_category_order_change_nothing(train, validation, scenes, tmp_path):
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

    other = edited(scenes, tmp_path / "other.json", as_users_write_it)
    assert load_coco(other, [validation[3]]).class_names == CLASSES[::-1]
    flags = "--eval-only", "--val-json", other, *validation[2:]
    command(*train(tmp_path / "eval", *flags, MODEL__WEIGHTS=tmp_path / "run/model_final.pth"))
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

    dataset = load_coco(edited(scenes, tmp_path / "in.json", renumber), [scenes.parent])
    (tmp_path / "list.txt").write_text("images\\5.PNG\n10\n")
    rest = without_listed(dataset, tmp_path / "list.txt")
    gone = {one.path for one in dataset.images} - {one.path for one in rest.images}
    assert {Path(path).name for path in gone} == {"5.png", "9.png"}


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
    dataset = load_coco(scenes, [scenes.with_name("images")])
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
    flags = "--val-json", reduced, "--val-images", annotations.parent
    command(*train(tmp_path / "run", *flags, annotations=reduced, images=annotations.parent))
    assert "pieces" not in final(tmp_path / "run").description.class_names
    assert np.isfinite(
        json.loads((tmp_path / "run/results.json").read_text())["context"]["log_loss"]
    )


def test_the_batch_size_alone_scales_the_schedule_once(tmp_path):
    def solver(config, *options):
        cfg = load_config(config, options)
        return cfg, (cfg.SOLVER.BASE_LR, cfg.SOLVER.MAX_ITER, tuple(cfg.SOLVER.STEPS))

    cfg, scaled = solver("vc_R_101_FPN.yaml", "SOLVER.IMS_PER_BATCH", "2")
    assert scaled == (0.000125, 960_000, (640_000, 800_000))
    (tmp_path / "dumped.yaml").write_text(cfg.dump())
    assert (
        solver(tmp_path / "dumped.yaml")[1]
        == solver(tmp_path / "dumped.yaml", "SOLVER.IMS_PER_BATCH", "2")[1]
        == scaled
    )

    own_rate = 0.0005, *scaled[1:]
    assert (
        solver("vc_R_101_FPN.yaml", "SOLVER.BASE_LR", "0.0005", "SOLVER.IMS_PER_BATCH", "2")[1]
        == own_rate
    )
    shutil.copytree(ROOT / "configs", tmp_path / "configs")
    (tmp_path / "mine.yaml").write_text(
        "_BASE_: configs/vc_R_101_FPN.yaml\nSOLVER: {IMS_PER_BATCH: 2, BASE_LR: 0.0005}"
    )
    assert solver(tmp_path / "mine.yaml")[1] == own_rate
