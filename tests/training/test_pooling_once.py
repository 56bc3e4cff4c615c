"""Training from the cache of pooled regions."""

import itertools
import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from conftest import command, contents, edited, final, only_images, refusal
from PIL import Image, ImageOps

from vc_rcnn_d2.common.sequences import map_ahead
from vc_rcnn_d2.config import load_config
from vc_rcnn_d2.data.datasets import load_dataset
from vc_rcnn_d2.modeling import TimmTrunk
from vc_rcnn_d2.modeling.backbones.timm_trunk import TimmFamily
from vc_rcnn_d2.training import plan_run, pooled


@pytest.fixture
def seen(monkeypatch):
    """How many images go through the trunk."""
    counts, forward = [], TimmTrunk.forward
    monkeypatch.setattr(
        TimmTrunk, "forward", lambda self, x: counts.append(len(x)) or forward(self, x)
    )
    return counts


def with_boxes(annotations):
    return len({one["image_id"] for one in json.loads(annotations.read_text())["annotations"]})


def test_the_cache_trains_and_scores_as_the_pixels_do(
    train_frozen, validation, tmp_path, monkeypatch
):
    settings = {"INPUT__VIEWS": 1, "INPUT__RANDOM_FLIP": "none", "SOLVER__OPTIMIZER": "sgd"}
    settings |= {"MODEL__VC__CONTEXT": "intervention", "TEST__SAMPLE_PERIOD": 5}
    command(*train_frozen(tmp_path / "cache", *validation, **settings))
    monkeypatch.setattr(TimmFamily, "is_frozen", lambda self, cfg: False)
    command(*train_frozen(tmp_path / "pixels", *validation, **settings))
    torch.testing.assert_close(
        *(final(tmp_path / one).state for one in ("cache", "pixels")), atol=1e-3, rtol=0
    )
    cache, pixels = (
        json.loads((tmp_path / one / "results.json").read_text()) for one in ("cache", "pixels")
    )
    for task in ("self", "context", "bbox"):
        assert cache[task] == pytest.approx(pixels[task], abs=0.01, nan_ok=True)


def test_each_view_is_pooled_once_whatever_the_seed_objective_or_subset(
    train_frozen, validation, scenes, held_out, seen, tmp_path, capsys
):
    command(*train_frozen(tmp_path / "first", *validation))
    assert sum(seen) == 2 * with_boxes(scenes) + with_boxes(held_out)
    assert "regions once needs" in capsys.readouterr().out
    seen.clear()
    part = edited(scenes, tmp_path / "part.json", only_images(range(9)))
    command(
        *train_frozen(
            tmp_path / "second",
            *validation,
            annotations=part,
            SEED=9,
            MODEL__VC__CONTEXT="intervention",
        )
    )
    command(
        *train_frozen(
            tmp_path / "second",
            "--eval-only",
            "--resume",
            *validation,
            annotations=None,
            MODEL__VC__CONTEXT="intervention",
        )
    )
    data = {"train_boxes": scenes, "train_images": scenes.parent, "precision": "fp32"}
    command(
        "dictionary", weights=tmp_path / "first/model_final.pth", **data, output=tmp_path / "z.npz"
    )
    assert not seen


@pytest.mark.parametrize("change", ["a box", "a picture", "the size", "the trunk"])
def test_what_has_changed_is_pooled_again(change, train_frozen, scenes, trunk, seen, tmp_path):
    copy = shutil.copytree(scenes.parent, tmp_path / "in")
    settings = {"annotations": copy / scenes.name, "images": copy, "SOLVER__EPOCHS": 1}
    command(*train_frozen(tmp_path / "first", **settings))
    everything = sum(seen)
    seen.clear()
    if change == "a box":
        edited(
            scenes, copy / scenes.name, lambda c: c["annotations"][0].update(bbox=[1, 1, 20, 20])
        )
    elif change == "a picture":
        shutil.copy(copy / "images/1.png", copy / "images/0.png")
    else:
        settings |= (
            {"INPUT__MAX_SIZE_TEST": 64}
            if change == "the size"
            else {"MODEL__TIMM__NAME": trunk("vit", 1)}
        )
    command(*train_frozen(tmp_path / "second", **settings))
    assert sum(seen) == (2 if change.startswith("a ") else everything)


def test_pooling_and_training_resume_to_the_same_bits(
    train_frozen, own_cache, tmp_path, monkeypatch
):
    monkeypatch.setattr(pooled, "_IMAGES_PER_SHARD", 5)
    command(*train_frozen(tmp_path / "run", SOLVER__CHECKPOINT_PERIOD=4))
    wanted, shards = final(tmp_path / "run").state, sorted(own_cache.glob("regions/*/*.rows"))
    wanted = {key: one.clone() for key, one in wanted.items()}
    shards[0].write_bytes(shards[0].read_bytes()[:-2])
    shards[1].with_suffix(".json").unlink()
    for name in ("model_final.pth", "model_0000007.pth"):
        (tmp_path / "run" / name).unlink()
    command(*train_frozen(tmp_path / "run", "--resume", SOLVER__CHECKPOINT_PERIOD=4))
    torch.testing.assert_close(final(tmp_path / "run").state, wanted, rtol=0, atol=0)

    shards[2].write_bytes(shards[2].read_bytes()[::-1])
    assert f"{shards[2]} is damaged" in refusal(*train_frozen(tmp_path / "other", SOLVER__EPOCHS=9))


def test_reading_ahead_keeps_the_order_and_fails_at_the_right_item():
    items = itertools.count()
    results = map_ahead(lambda at: 60 // (5 - at), items, 2, ThreadPoolExecutor(2))
    assert list(itertools.islice(results, 5)) == [12, 15, 20, 30, 60]
    with pytest.raises(ZeroDivisionError):
        next(results)
    assert next(items) == 8


def test_training_draws_every_view(train_frozen, tmp_path, monkeypatch):
    views, read = [], pooled.PooledRegions.read

    def spy(regions, image, view=0, *rest):
        views.append(view)
        return read(regions, image, view, *rest)

    monkeypatch.setattr(pooled.PooledRegions, "read", spy)
    command(*train_frozen(tmp_path, INPUT__VIEWS=3))
    assert np.bincount(views, minlength=3).min() > len(views) / 6


def test_a_disk_that_is_too_small_is_refused_before_any_pooling(
    train_frozen, seen, tmp_path, monkeypatch
):
    monkeypatch.setattr(
        shutil, "disk_usage", lambda path, real=shutil.disk_usage: real(path)._replace(free=9)
    )
    assert "DATALOADER.REGION_CACHE" in refusal(*train_frozen(tmp_path)) and not seen


def test_a_flipped_view_pools_the_mirrored_box_of_the_mirrored_picture(
    train_frozen, scenes, tmp_path
):
    def mirror(content):
        for one in content["annotations"]:
            one["bbox"][0] = 128 - one["bbox"][0] - one["bbox"][2]

    copy = shutil.copytree(scenes.parent, tmp_path / "in")
    for path in copy.glob("images/*"):
        ImageOps.mirror(Image.open(path)).save(path)
    rows = []
    for view, annotations in ((1, scenes), (0, edited(scenes, copy / scenes.name, mirror))):
        dataset = load_dataset(annotations, [annotations.parent])
        options = train_frozen(tmp_path, annotations=None, INPUT__BOX_JITTER=0)[3:]
        run = plan_run(load_config("vc_dinov2_S.yaml", options), dataset)
        regions = pooled.PooledRegions(run.build_model(), run.cfg)
        regions.fill(dataset, [])
        rows.append(np.concatenate([regions.read(image, view) for image in dataset.images]))
    np.testing.assert_allclose(*rows, atol=0.01, rtol=0)


@pytest.mark.parametrize(
    ("given", "steps"), [({"SOLVER__EPOCHS": 3}, None), ({"SOLVER__MAX_ITER": 2}, 2)]
)
def test_epochs_follow_the_data_unless_steps_are_given(
    given, steps, train_frozen, scenes, tmp_path
):
    line = list(train_frozen(tmp_path, **given))
    if steps:
        del line[line.index("SOLVER.EPOCHS") : line.index("SOLVER.EPOCHS") + 2]
    command(*line)
    assert final(tmp_path).training_state["steps_done"] == (
        steps or -(-3 * with_boxes(scenes) // 4)
    )


@pytest.mark.slow
def test_two_processes_pool_and_train_as_one_does(train_frozen, validation, tmp_path):
    command(*train_frozen(tmp_path / "two", *validation, "--num-gpus", 2, SOLVER__OPTIMIZER="sgd"))
    command(*train_frozen(tmp_path / "one", *validation, SOLVER__OPTIMIZER="sgd"))
    torch.testing.assert_close(
        *(final(tmp_path / one).state for one in ("one", "two")), atol=1e-5, rtol=0
    )


def test_the_ablations_stores_come_from_the_cache_with_their_crowds(
    train_frozen, validation, scenes, held_out, seen, tmp_path
):
    crowded = edited(scenes, tmp_path / "in.json", lambda c: c["annotations"][1].update(iscrowd=1))
    line = train_frozen(
        tmp_path, *validation, "--seeds", 0, "--variants", "det", "cor", "--", annotations=crowded
    )
    command("ablate", "--output", tmp_path / "out", *line[1:-4])
    assert sum(seen) == 2 * with_boxes(scenes) + with_boxes(held_out)
    run = tmp_path / "out/cor-seed0"
    command(
        "extract",
        weights=run / "model_final.pth",
        images=scenes.parent,
        boxes=crowded,
        precision="fp32",
        output=tmp_path / "direct",
    )
    cached = contents(run / "features")
    for key, rows in contents(tmp_path / "direct").items():
        np.testing.assert_allclose(cached[key], rows, atol=2e-3)
