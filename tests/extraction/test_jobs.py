"""`vc-rcnn extract`: joining, resuming, sharding and surviving."""

import json
import shutil
import signal
from contextlib import closing

import numpy as np
import pytest
import torch
from conftest import (
    assert_same,
    command,
    contents,
    edited,
    flags,
    refusal,
    shared,
    torchrun,
    write_checkpoint,
)
from detectron2.layers import FrozenBatchNorm2d
from interruptions import REFUSED, interrupt, start
from layouts import LAYOUTS, tsv_line
from torchvision.ops import box_iou

from vc_rcnn_d2 import FeatureExtractor
from vc_rcnn_d2.data import images
from vc_rcnn_d2.extraction.detections import Detections, Selection
from vc_rcnn_d2.extraction.detector_trunks import fuse_resnet
from vc_rcnn_d2.stores import FORMATS
from vc_rcnn_d2.stores.writing.output import Output
from vc_rcnn_d2.stores.writing.shard import Shard


def modified(folder):
    return {path: path.stat().st_mtime_ns for path in folder.glob("*.npy")}


@pytest.mark.parametrize("workers", [0, 2])
def test_row_i_is_annotation_i(job, checkpoint, scenes, tmp_path, workers):
    command(*job, output=tmp_path / "out", workers=workers)
    extractor, content = (
        FeatureExtractor.from_checkpoint(checkpoint, "fp32"),
        json.loads(scenes.read_text()),
    )
    wanted = {}
    for image in content["images"]:
        own = [one["bbox"] for one in content["annotations"] if one["image_id"] == image["id"]]
        boxes = [[x, y, x + w, y + h] for x, y, w, h in own]
        wanted[str(image["id"])] = extractor(scenes.parent / "images" / image["file_name"], boxes)
    assert_same({path.stem: np.load(path) for path in (tmp_path / "out").glob("*.npy")}, wanted)


@pytest.mark.parametrize("name", FORMATS)
def test_real_base_features_join_unchanged_in_every_format(name, checkpoint, tmp_path):
    folder, (output, read) = shared("data/bottom-up"), LAYOUTS[name]
    boxes = folder / "train2014_obj36.tsv"
    command(
        *("extract", "--weights", checkpoint, "--images", folder / "images", "--boxes", boxes),
        *("--output", tmp_path / output, "--format", name, "--join"),
    )
    found, base = read(tmp_path / output), LAYOUTS["tsv10"][1](boxes)
    assert found.keys() == base.keys()
    for key, image in found.items():
        assert image["features"].shape == (36, 2048 + 64)
        wanted = base[key]["features"].astype(np.float16 if "fp16" in name else np.float32)
        assert image["features"][:, :2048].tobytes() == wanted.tobytes()


@pytest.mark.parametrize("name", ["npy", "captioning", "mmf", "hdf5-kaihua", "tsv"])
def test_bad_images_are_listed_and_a_rerun_retries_them(name, job, tmp_path):
    output, images = tmp_path / LAYOUTS[name][0], tmp_path / "in/images"
    command(*job, output=tmp_path / "whole")
    (images / "3.png").rename(tmp_path / "3.png")
    whole = (images / "5.png").read_bytes()
    (images / "5.png").write_bytes(whole[:900])
    message = refusal(*job, output=output, format=name)
    assert "image 3: 3.png is not in" in message and "5.png cannot be read" in message
    assert len(contents(output)) == 22

    (tmp_path / "3.png").rename(images / "3.png")
    (images / "5.png").write_bytes(whole)
    for _ in range(2):
        command(*job, output=output, format=name)
        assert_same(contents(output), contents(tmp_path / "whole"))
    assert not [*tmp_path.rglob("failures.json"), *tmp_path.rglob("parts")]


def test_a_rerun_redoes_only_what_is_missing_or_cut_short(job, tmp_path):
    out = tmp_path / "out"
    command(*job, output=out)
    wanted, before = contents(out), modified(out)
    (out / "1.npy").unlink()
    (out / "2.npy").write_bytes(b"")
    command(*job, output=out, precision="auto")  # Adopts fp32.
    assert {path.name for path, time in modified(out).items() if before[path] != time} == {
        "1.npy",
        "2.npy",
    }
    assert_same(contents(out), wanted)


def test_a_store_never_mixes_features(job, tmp_path):
    job, source = (*job, "--output", tmp_path / "out"), tmp_path / "in/instances.json"
    command(*job)
    before = modified(tmp_path / "out")
    assert "precision: fp32 there" in refusal(*job, precision="bf16")
    assert "format: npy there" in refusal(*job, format="npz")
    assert "weights_sha256" in refusal(
        *job, weights=write_checkpoint(tmp_path / "other.pth", seed=1)
    )
    resized = write_checkpoint(tmp_path / "other.pth", {"INPUT.MIN_SIZE_TEST": 64})
    assert "weights_sha256" in refusal(*job, weights=resized)

    content = json.loads(source.read_text())
    source.write_text(json.dumps(content))  # The same boxes in another file are fine.
    command(*job)
    content["annotations"][0]["bbox"][0] += 1
    source.write_text(json.dumps(content))
    shutil.copy(tmp_path / "in/images/2.png", tmp_path / "in/images/1.png")
    assert "image 0: Box 0 differs" in refusal(*job)
    assert "image 1: The image file differs" in refusal(*job)
    assert modified(tmp_path / "out") == before


@pytest.mark.parametrize(
    ("name", "theirs"), [("npy", "out/1.npy"), ("tsv", "out.tsv"), ("captioning", "out_fc/7.npy")]
)
def test_nothing_foreign_is_overwritten(name, theirs, job, tmp_path):
    (tmp_path / theirs).parent.mkdir(exist_ok=True)
    (tmp_path / theirs).write_text("theirs")
    assert "will not be touched" in refusal(*job, output=tmp_path / LAYOUTS[name][0], format=name)
    assert (tmp_path / theirs).read_text() == "theirs"


def test_a_store_that_gained_nothing_takes_other_settings(job, checkpoint, tmp_path):
    content = torch.load(checkpoint)
    content["model"]["roi_heads.box_head.fc2.bias"].fill_(torch.nan)
    torch.save(content, tmp_path / "diverged.pth")

    def keep_images_with_boxes(content):
        kept = {one["image_id"] for one in content["annotations"]}
        content["images"] = [image for image in content["images"] if image["id"] in kept]

    edited(job[-1], job[-1], keep_images_with_boxes)
    assert "not finite" in refusal(*job, weights=tmp_path / "diverged.pth", output=tmp_path / "out")
    command(*job, output=tmp_path / "out")
    command("verify", tmp_path / "out", boxes=job[-1])


def test_a_foreign_file_put_into_an_unfinished_store_is_kept_too(job, tmp_path):
    command(*job, output=tmp_path / "out", shard="0/2")
    key = next(key for key in map(str, range(24)) if Shard(1, 2).holds(key))
    (tmp_path / f"out/{key}.npy").write_text("theirs")
    assert f"{key}.npy exists" in refusal(*job, output=tmp_path / "out")
    assert (tmp_path / f"out/{key}.npy").read_text() == "theirs"


@pytest.mark.slow
def test_only_jobs_that_overlap_exclude_each_other(job, tmp_path):
    with closing(Output(tmp_path / "out", FORMATS["npy"], Shard(0, 2))):
        jobs = [
            start(*job, "--output", tmp_path / "out", "--shard", shard) for shard in ("1/4", "3/4")
        ]
        assert [interrupt(one, lambda: False, 0) for one in jobs] == [REFUSED, 0]


@pytest.mark.parametrize("name", ["npy", "hdf5-m2"])
@pytest.mark.slow
def test_shards_end_in_one_complete_store(name, job, tmp_path):
    output = tmp_path / LAYOUTS[name][0]
    command(*job, output=tmp_path / "whole")
    shards = [
        start(*job, "--output", output, "--format", name, "--shard", f"{k}/3") for k in range(3)
    ]
    assert [interrupt(one, lambda: False, 0) for one in shards] == [0, 0, 0]
    assert_same(contents(output), contents(tmp_path / "whole"))


@pytest.mark.skipif(torch.cuda.device_count() == 1, reason="needs two GPUs, or none")
@pytest.mark.slow
def test_several_processes_by_flag_and_by_torchrun(job, tmp_path):
    command(*job, output=tmp_path / "whole")
    command(*job, output=tmp_path / "flag.tsv", format="tsv", num_gpus=2)
    torchrun(2, "extract_features.py", *job[1:], "--output", tmp_path / "ranks")
    for output in ("flag.tsv", "ranks"):
        assert_same(contents(tmp_path / output), contents(tmp_path / "whole"))


@pytest.mark.skipif(torch.cuda.device_count() == 1, reason="needs two GPUs, or none")
@pytest.mark.slow
def test_the_workers_of_several_processes_read_an_hdf5_source(job, tmp_path):
    command(*job, output=tmp_path / "base.h5", format="hdf5-m2")
    command(*job, join=tmp_path / "base.h5", output=tmp_path / "out", num_gpus=2, workers=1)
    twice = {key: np.tile(rows, 2) for key, rows in contents(tmp_path / "base.h5").items()}
    assert_same(contents(tmp_path / "out"), twice)


@pytest.fixture(scope="module")
def long_job(checkpoint, scenes, tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("long"), np.random.default_rng(0)
    with open(folder / "boxes.tsv", "w") as file:
        for key in range(1200):
            (folder / f"{key}.png").symlink_to(scenes.with_name("images") / f"{key % 24}.png")
            boxes = np.sort(random.uniform(2, 90, (3, 2, 2)), 1).reshape(3, 4)
            file.write(tsv_line(key, (128, 96), boxes, random.random((3, 8))))
    inputs = flags(weights=checkpoint, images=folder, boxes=folder / "boxes.tsv", precision="fp32")
    job = "extract", *inputs, "--join"
    command(*job, output=folder / "whole")
    return job, contents(folder / "whole")


@pytest.mark.parametrize("name", ["captioning", "hdf5-hengyuan"])
@pytest.mark.slow
def test_a_job_killed_twenty_times_ends_with_the_same_store(name, long_job, tmp_path):
    (job, wanted), random = long_job, np.random.default_rng(0)
    output, read = tmp_path / LAYOUTS[name][0], LAYOUTS[name][1]
    job = *job, "--output", output, "--format", name
    for kill in range(20):
        before = len(list(tmp_path.rglob("*.jsonl")))

        def writing(before=before, kill=kill):
            if kill == 19 and name == "hdf5-hengyuan":  # While it assembles the file.
                return any(tmp_path.glob("*.vc-rcnn/.*.unfinished"))
            return len(list(tmp_path.glob("**/journal/*"))) > before

        assert interrupt(start(*job), writing, random.uniform(0, 0.01)) == -signal.SIGKILL
        for whole_or_absent in tmp_path.glob("out_*/*.np?"):
            np.load(whole_or_absent)
    command(*job)
    assert_same({str(key): image["features"] for key, image in read(output).items()}, wanted)
    assert not list(tmp_path.rglob("*.unfinished"))


@pytest.mark.parametrize(("name", "limit"), [("npy", 600), ("npy", 9000), ("hdf5-kaihua", 200_000)])
@pytest.mark.slow
def test_a_job_that_meets_a_full_disk_ends_with_the_same_store(name, limit, long_job, tmp_path):
    (job, wanted), output = long_job, tmp_path / LAYOUTS[name][0]
    job = *job, "--output", output, "--format", name
    assert interrupt(start(*job, file_size_limit=limit), lambda: False, 0) == REFUSED
    assert not output.is_file() and not list(tmp_path.rglob("*.unfinished"))
    command(*job)
    assert_same(contents(output), wanted)


@pytest.mark.skipif(
    torch.cuda.is_available() or not torch.cpu._is_vnni_supported(), reason="needs VNNI and no GPU"
)
def test_int8_shards_share_one_calibration(job, tmp_path, capsys):
    command(*job, output=tmp_path / "out", precision="int8", shard="0/2")
    kept = (tmp_path / "out/.vc-rcnn/int8.safetensors").stat().st_mtime_ns
    command(*job, output=tmp_path / "out", precision="auto", shard="1/2")
    assert (tmp_path / "out/.vc-rcnn/int8.safetensors").stat().st_mtime_ns == kept
    assert capsys.readouterr().err.count("int8 agrees with floating point: mean cosine 0.99") == 2


def test_selection_keeps_distinct_confident_boxes_within_bounds():
    boxes = torch.tensor(
        [[0.0, 0, 9, 9], [0, 0, 9, 9.1], [20, 20, 30, 99], [40, 40, 45, 45], [60, 0, 70, 9]]
    )
    scores = torch.tensor([0.8, 0.9, 0.5, 0.1, 1.0])
    clipped = np.float32([[0, 0, 9, 9.1], [20, 20, 30, 50], [40, 40, 45, 45], [0, 0, 9, 9]])
    for bounds, count in [((1, 9), 2), ((1, 1), 1), ((3, 9), 3), ((4, 4), 4)]:
        np.testing.assert_array_equal(
            Selection(*bounds)(Detections(boxes, scores, scores).inside((50, 50))), clipped[:count]
        )


def test_a_detector_finds_the_boxes_and_they_are_saved(detector, job, tmp_path):
    finding = "--detector", detector, "--detector-config", detector.with_suffix(".yaml")
    for shard in ("0/2", "1/2"):
        command(*job[:-2], *finding, num_boxes=12, output=tmp_path / "out", shard=shard)
    command(*job[:-2], boxes=tmp_path / "out_boxes", output=tmp_path / "again")
    assert {rows.shape for rows in contents(tmp_path / "out").values()} == {(12, 64)}
    assert_same(contents(tmp_path / "out"), contents(tmp_path / "again"))
    assert "fewest: 12 there" in refusal(*job[:-2], *finding, output=tmp_path / "out")


@pytest.mark.slow
def test_a_hugging_face_detector_finds_the_zebras(checkpoint, tmp_path):
    pytest.importorskip("transformers", reason='needs the "models" extra')
    (tmp_path / "images").mkdir()
    shutil.copy(shared("data/coco-full-size/images/000000001818.jpg"), tmp_path / "images")
    command(
        "extract",
        weights=checkpoint,
        images=tmp_path / "images",
        output=tmp_path / "out",
    )
    boxes = np.load(tmp_path / "out_boxes/1818.npy")
    assert len(boxes) == len(np.load(tmp_path / "out/1818.npy")) >= 10
    annotated = torch.tensor([[178.0, 1, 640, 425]])
    assert box_iou(torch.from_numpy(boxes[:3]), annotated).max() > 0.75


def test_with_a_detector_each_picture_is_decoded_once(detector, job, tmp_path, monkeypatch):
    decoded, decode = [], images._decode
    monkeypatch.setattr(
        images, "_decode", lambda path, *rest: decoded.append(path) or decode(path, *rest)
    )
    line = *job[:-2], "--detector", detector, "--detector-config", detector.with_suffix(".yaml")
    command(*line, output=tmp_path / "out")
    assert len(decoded) == len(set(decoded)) == 24

    # Either store may be lost, in part or whole, and comes back the same.
    before = contents(tmp_path / "out")
    shutil.rmtree(tmp_path / "out_boxes")
    next((tmp_path / "out").glob("*.npy")).unlink()
    command(*line, output=tmp_path / "out")
    assert_same(contents(tmp_path / "out"), before)
    assert len(list((tmp_path / "out_boxes").glob("*.npy"))) == 24

    message = refusal(*line, output=tmp_path / "few", num_boxes=5000)
    assert "24 image(s) failed" in message and "found only" in message
    assert "--num-boxes 36" in refusal(*line, output=tmp_path / "a.h5", format="hdf5-hengyuan")


def test_a_detectors_fused_trunk_is_timms():
    timm = pytest.importorskip("timm", reason='needs the "models" extra')
    torch.manual_seed(0)

    def wrapped(name, **options):
        trunk = timm.create_model(name, features_only=True, zero_init_last=False, **options)
        return torch.nn.Sequential(FrozenBatchNorm2d.convert_frozen_batchnorm(trunk)).eval()

    model, pixels = wrapped("resnet50", out_indices=[4]), torch.randn(1, 3, 101, 133)
    with torch.no_grad():
        (wanted,) = model(pixels)
        assert fuse_resnet(model) is model[0]
        assert torch.dist(model(pixels)[0], wanted) < 1e-4 * wanted.norm()
    assert fuse_resnet(wrapped("resnet50", out_indices=[4], output_stride=16)) is None
