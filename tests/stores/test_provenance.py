"""No command loses a finished row, or pairs rows that do not belong together."""

import json
import os
import shutil

import numpy as np
import pytest
from conftest import assert_same, command, contents, edited, only_images, refusal, write_checkpoint
from layouts import LAYOUTS
from PIL import Image

from vc_rcnn_d2.stores import open_store

WRITABLE = ["npy", "captioning", "npz", "mmf", "hdf5-kaihua", "hdf5-m2", "tsv"]


def with_images(job, scenes, keys):
    edited(scenes, job[-1], only_images(keys))
    return job


def reverse(content):
    content["annotations"].reverse()


@pytest.mark.parametrize("name", ["hdf5-m2", "tsv"])
def test_other_images_do_not_replace_a_finished_file(name, job, scenes, tmp_path):
    output = tmp_path / LAYOUTS[name][0]
    command(*with_images(job, scenes, [1, 2]), output=output, format=name)
    before = output.read_bytes()
    assert "image 1: It is not in" in refusal(
        *with_images(job, scenes, [5]), output=output, format=name
    )
    assert output.read_bytes() == before


@pytest.mark.parametrize("joined", [False, True])
@pytest.mark.parametrize("name", WRITABLE)
def test_a_store_grows_though_its_first_pictures_are_gone(name, joined, job, scenes, tmp_path):
    output, more = tmp_path / LAYOUTS[name][0], {}
    if joined:
        command(*job, output=tmp_path / "base")
        more = {"join": tmp_path / "base"}
    command(*job, output=tmp_path / "whole", **more)
    command(*with_images(job, scenes, range(20)), output=output, format=name, **more)
    for key in range(20):
        (tmp_path / f"in/images/{key}.png").unlink()
    command(*with_images(job, scenes, range(24)), output=output, format=name, **more)
    assert_same(contents(output), contents(tmp_path / "whole"))
    command("verify", output, boxes=scenes)


def test_a_file_that_was_changed_since_is_not_replaced(job, tmp_path):
    command(*job, output=tmp_path / "out.tsv", format="tsv")
    (tmp_path / "out.tsv").write_text("theirs")
    assert "will not be touched" in refusal(*job, output=tmp_path / "out.tsv", format="tsv")
    assert (tmp_path / "out.tsv").read_text() == "theirs"


@pytest.mark.parametrize("converted", [False, True])
@pytest.mark.parametrize("use", ["extract", "convert", "compare", "verify", "join"])
def test_reordered_boxes_are_refused_by_every_command(use, converted, job, tmp_path):
    store, boxes = tmp_path / "a", job[-1]
    command(*job, output=store)
    if converted:
        command("convert", store, output=tmp_path / "b")
        store = tmp_path / "b"
    edited(boxes, boxes, reverse)
    command(*job, output=tmp_path / "reversed")
    out = "--output", tmp_path / "out"
    lines = {
        "extract": (*job, "--join", store, *out),
        "convert": ("convert", store, "--boxes", boxes, "--format", "npz", *out),
        "compare": ("compare", store, "--train-json", boxes),
        "verify": ("verify", store, "--boxes", boxes),
        "join": ("convert", tmp_path / "reversed", "--join", store, *out),
    }
    assert "Box 0 differs" in refusal(*lines[use])


def test_rows_of_other_pictures_are_not_joined(job, tmp_path):
    command(*job, output=tmp_path / "a")
    shutil.copy(tmp_path / "in/images/2.png", tmp_path / "in/images/1.png")
    message = refusal(*job, join=tmp_path / "a", output=tmp_path / "out")
    assert "1 image(s) failed" in message and "image 1: The image file differs" in message


def test_stores_of_two_models_are_not_merged(job, scenes, tmp_path):
    other = write_checkpoint(tmp_path / "other.pth", seed=1)
    command(*with_images(job, scenes, [1, 2]), output=tmp_path / "a")
    command(*with_images(job, scenes, [3, 4]), output=tmp_path / "b")
    command(*job, weights=other, output=tmp_path / "c")
    command("convert", tmp_path / "c", output=tmp_path / "copy")
    for theirs in ("c", "copy"):
        message = refusal("convert", tmp_path / "a", tmp_path / theirs, output=tmp_path / "out")
        assert "The model differs" in message
    command("convert", tmp_path / "a", tmp_path / "b", output=tmp_path / "out")
    assert sorted(contents(tmp_path / "out")) == list("1234")


def as_bitmaps(job, tmp_path):
    """Files of one size, whatever they show."""
    for path in (tmp_path / "in/images").glob("*.png"):
        Image.open(path).save(path, "bmp")
    return job


def test_a_resume_sees_new_content_of_the_same_size_and_time(job, tmp_path):
    command(*as_bitmaps(job, tmp_path), output=tmp_path / "out")
    path = tmp_path / "in/images/1.png"
    before = path.stat()
    path.write_bytes(path.with_name("2.png").read_bytes())
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "image 1: The image file differs" in refusal(*job, output=tmp_path / "out")


@pytest.mark.parametrize("size", [{"width": 256, "height": 192}, {"width": None, "height": None}])
def test_a_resume_sees_a_corrected_size(size, job, tmp_path):
    edited(job[-1], job[-1], lambda content: content["images"][3].update(width=192, height=144))
    command(*job, output=tmp_path / "out")
    edited(job[-1], job[-1], lambda content: content["images"][3].update(size))
    assert "image 3: " in refusal(*job, output=tmp_path / "out")


def test_a_resume_hashes_only_pictures_that_were_touched_and_those_once(job, tmp_path, monkeypatch):
    command(*job, output=tmp_path / "out")
    provenance = pytest.importorskip("vc_rcnn_d2.stores.provenance")
    hashed, content_hash = [], provenance.content_hash
    monkeypatch.setattr(provenance, "content_hash", lambda p: hashed.append(p) or content_hash(p))
    (tmp_path / "in/images/7.png").touch()
    for _ in range(2):
        command(*job, output=tmp_path / "out")
    assert hashed == [str(tmp_path / "in/images/7.png")]


@pytest.mark.parametrize(
    ("name", "pattern"),
    [("npy", "out/{}.npy"), ("captioning", "out_att/{}.npz"), ("captioning", "out_fc/{}.npy")],
)
def test_verify_sees_swapped_files(name, pattern, job, tmp_path):
    command(*job, output=tmp_path / "out", format=name)
    one, other = [key for key, rows in contents(tmp_path / "out").items() if len(rows) == 2][:2]
    paths = [tmp_path / pattern.format(key) for key in (one, other)]
    for path, content in zip(paths, [path.read_bytes() for path in paths][::-1], strict=True):
        path.write_bytes(content)
    message = refusal("verify", tmp_path / "out", boxes=job[-1])
    assert "in 2 image(s)" in message and f"image {one}:" in message


@pytest.mark.parametrize("name", ["hdf5-kaihua", "hdf5-m2"])
def test_verify_sees_one_altered_value(name, job, tmp_path):
    output = tmp_path / LAYOUTS[name][0]
    command(*job, output=output, format=name)
    value = contents(output)["5"].max()
    output.write_bytes(output.read_bytes().replace(value.tobytes(), (value + 1).tobytes()))
    assert "image 5: The features" in refusal("verify", output, boxes=job[-1])


@pytest.mark.parametrize("how", ["a shard", "a failure", "a deleted file"])
def test_an_unfinished_store_never_passes_for_whole(how, job, scenes, tmp_path):
    store = tmp_path / "half"
    if how == "a failure":
        (tmp_path / "in/images/3.png").unlink()
        refusal(*job, output=store)
    else:
        command(*job, output=store, shard="0/2" if how == "a shard" else "0/1")
        (store / "3.npy").unlink(missing_ok=True)
    edited(scenes, tmp_path / "own.json", only_images(list(map(int, contents(store)))))
    out, own = ("--output", tmp_path / "out"), tmp_path / "own.json"
    for line in [
        ("convert", store, *out),
        ("convert", store, "--boxes", scenes, *out),
        ("compare", store, "--train-json", own),
        (*job[:-1], own, "--join", store, *out),
    ]:
        assert "is unfinished" in refusal(*line)
    assert "has not finished" in refusal("verify", store, boxes=own)
    command(*job[:-1], own, output=store)  # Now it is all that is wanted.
    command("convert", store, *out)


def test_a_foreign_store_with_half_of_the_boxes_is_not_converted(job, scenes, tmp_path):
    command(*with_images(job, scenes, range(12)), output=tmp_path / "half")
    shutil.rmtree(tmp_path / "half/.vc-rcnn")
    assert "lacks 12 of the 24" in refusal(
        "convert", tmp_path / "half", boxes=scenes, output=tmp_path / "out"
    )


@pytest.fixture
def crossed(checkpoint, tmp_path):
    """Ids 1, 2, 3 have the files 2, 3, 1, and a store has a row full of each number."""
    random = np.random.default_rng(0)
    (tmp_path / "base").mkdir()
    for number in (1, 2, 3):
        Image.fromarray(random.integers(256, size=(40, 40, 3), dtype=np.uint8)).save(
            tmp_path / f"{number}.bmp"
        )
        np.save(tmp_path / f"base/{number}.npy", np.full((1, 8), number))
    content = {
        "images": [{"id": key, "file_name": f"{key % 3 + 1}.bmp"} for key in (1, 2, 3)],
        "annotations": [{"image_id": key, "bbox": [2, 2, 20, 20]} for key in (1, 2, 3)],
    }
    (tmp_path / "boxes.json").write_text(json.dumps(content))
    return (
        "extract",
        "--weights",
        checkpoint,
        "--images",
        tmp_path,
        "--boxes",
        tmp_path / "boxes.json",
    )


def test_two_possible_pairings_are_both_named(crossed, tmp_path):
    message = refusal(*crossed, join=tmp_path / "base", output=tmp_path / "out")
    assert "record 1 by id, and its record 2 by the picture's name" in message
    for how, wanted in {"id": [1, 2, 3], "name": [2, 3, 1]}.items():
        command(*crossed, join=tmp_path / "base", pair_by=how, output=tmp_path / how)
        assert [rows[0, 0] for rows in contents(tmp_path / how).values()] == wanted


@pytest.mark.parametrize("name", ["npy", "mmf"])
def test_our_own_stores_say_how_they_pair(name, crossed, tmp_path):
    command(*crossed, output=tmp_path / "own", format=name)
    command(*crossed, join=tmp_path / "own", output=tmp_path / "out")
    for rows in contents(tmp_path / "out").values():
        np.testing.assert_allclose(*np.hsplit(rows, 2), atol=1e-5)


def test_a_store_gives_its_boxes_and_files_with_its_features(job, scenes, tmp_path):
    command(*job, output=tmp_path / "out")
    record, given = open_store(tmp_path / "out").read("5"), open_store(scenes).read("5")
    np.testing.assert_array_equal(record.boxes, given.boxes)
    assert (record.size, record.image_name) == ((128, 96), "5.png")
