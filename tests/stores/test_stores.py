"""Readers, writers, `convert` and `verify`. No model is involved."""

import json
import pickle

import h5py
import numpy as np
import pytest
from conftest import RunsCode, command, refusal
from detectron2.structures import BoxMode
from layouts import LAYOUTS, tsv_line

from vc_rcnn_d2 import InputError
from vc_rcnn_d2.stores import FORMATS, open_store
from vc_rcnn_d2.stores.formats import tsv

RANDOM = np.random.default_rng(0)
IMAGES = {
    key: {
        "size": size,
        "boxes": np.sort(RANDOM.uniform(1, 300, (5, 2, 2)), 1).reshape(5, 4).astype(np.float32),
        "features": RANDOM.random((5, 12)).astype(np.float16).astype(np.float32),
    }
    for key, size in {30: (640, 480), 9: (333, 500), 581929: (640, 427)}.items()
}
LINES = [tsv_line(key, **image) for key, image in IMAGES.items()]


@pytest.fixture
def source(tmp_path):
    lines = [
        tsv_line(f"COCO_val2014_{key:012}", **image, ten=True) for key, image in IMAGES.items()
    ]
    (tmp_path / "source.tsv").write_text("".join(lines))
    return tmp_path / "source.tsv"


def assert_holds_the_images(store, fields=("size", "boxes", "features")):
    assert sorted(map(int, store.names)) == sorted(IMAGES)
    for key, image in IMAGES.items():
        for field in fields:
            np.testing.assert_array_equal(getattr(store.read(str(key)), field), image[field])


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_has_its_consumers_layout_and_reads_back(name, source, tmp_path):
    output, read = tmp_path / LAYOUTS[name][0], LAYOUTS[name][1]
    command("convert", source, output=output, format=name)
    found = read(output)
    assert found.keys() == IMAGES.keys()
    for key, image in found.items():
        dtype = np.float16 if name == "parquet-fp16" else np.float32
        assert image["features"].dtype == dtype
        for field, value in image.items():
            np.testing.assert_array_equal(value, IMAGES[key][field])
    assert_holds_the_images(open_store(output), found[9])
    command("verify", output, boxes=source)
    command("convert", output, boxes=source, output=tmp_path / "back.tsv", format="tsv")
    assert sorted((tmp_path / "back.tsv").read_text().splitlines(keepends=True)) == sorted(LINES)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + "".join(LINES).replace("\n", "\r\n"),
        "image_id\timage_w\timage_h\tnum_boxes\tboxes\tfeatures\n\n" + "\n".join(LINES).rstrip(),
        "".join(LINES + LINES[:1]),
        "".join(LINES).replace("\n", "\r"),
        "".join(LINES).replace("\n", "\t\t\r\n") + "\t" * 7,
        "".join(LINES).replace("\n", "\t" * 6 + "\n"),
    ],
    ids=["BOM and CRLF", "header and blank lines", "a repeated row", "CR", "trailing tabs", "many"],
)
def test_a_tsv_as_users_save_it(text, tmp_path):
    (tmp_path / "BOXES.TSV").write_bytes(text.encode())
    assert_holds_the_images(open_store(tmp_path / "BOXES.TSV"))


def test_tsv_shards_are_found_by_their_common_name_or_their_folder(tmp_path):
    for number, line in enumerate(LINES):
        (tmp_path / f"all.tsv.{number}").write_text(line)
    assert_holds_the_images(open_store(tmp_path / "all.tsv"))
    assert_holds_the_images(open_store(tmp_path))


def test_damaged_tsv_rows_are_listed_and_taken_once_repaired(tmp_path):
    path, other = tmp_path / "in.tsv", tsv_line(30, **IMAGES[9])
    path.write_text(LINES[0] + LINES[1][:-30] + "\nnonsense\n" + LINES[2] + other)
    message = refusal("convert", path, output=tmp_path / "out", format="npz")
    assert all(
        part in message for part in ("3 image(s)", "line 2 of", "line 3 of", "lines 1 and 5")
    )
    path.write_text("".join(LINES))
    command("convert", path, output=tmp_path / "out", format="npz")
    assert_holds_the_images(open_store(tmp_path / "out"))


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r", "\t\n"])
def test_long_tsv_lines_are_found_whatever_their_lengths(ending, tmp_path):
    """The scan jumps to where a line should end. Image 3 is cut short, and image 5 is wider."""
    shapes = [(5, 900), (7, 900), (5, 900), (5, 900), (7, 900), (5, 901), (5, 900), (5, 900)]
    features = [RANDOM.random(shape, np.float32) for shape in shapes]
    lines = [
        tsv_line(key, (9, 9), np.ones((len(rows), 4)), rows).rstrip()
        for key, rows in enumerate(features)
    ]
    lines[3] = lines[3][:-1001]
    (tmp_path / "in.tsv").write_text(ending.join(lines), newline="")
    store = open_store(tmp_path / "in.tsv")
    assert list(store.names) == list("01234567")
    with pytest.raises(InputError, match="line 4 of"):
        store.read("3")
    for key in (0, 1, 2, 4, 5, 6, 7):
        np.testing.assert_array_equal(store.read(str(key)).features, features[key])


def test_an_endless_line_is_refused(source, monkeypatch):
    monkeypatch.setattr(tsv, "MAX_LINE_BYTES", 100)
    with pytest.raises(InputError, match="a line over the limit"):
        open_store(source)


@pytest.mark.parametrize("transposed", [False, True])
def test_npz_in_either_axis_order(transposed, tmp_path):
    for key, image in IMAGES.items():
        x, (width, height) = image["features"], image["size"]
        arrays = {
            "x": x.T if transposed else x,
            "bbox": image["boxes"],
            "image_w": width,
            "image_h": height,
        }
        np.savez(
            tmp_path / f"COCO_train2014_{key:012}.jpg.npz",
            **arrays,
            info=RunsCode(tmp_path / "ran"),
        )
    assert_holds_the_images(open_store(tmp_path))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_proposals_keep_their_order(protocol, tmp_path):
    content = {
        "ids": np.array(list(IMAGES)),
        "boxes": [image["boxes"] for image in IMAGES.values()],
        "objectness_logits": [np.arange(5.0)] * 3,
        "bbox_mode": BoxMode.XYXY_ABS,
    }
    (tmp_path / "proposals.pkl").write_bytes(pickle.dumps(content, protocol))
    assert_holds_the_images(open_store(tmp_path / "proposals.pkl"), ["boxes"])


def test_a_pickle_that_would_run_code_is_refused(tmp_path):
    (tmp_path / "proposals.pkl").write_bytes(pickle.dumps({"ids": RunsCode(tmp_path / "ran")}))
    with pytest.raises(InputError, match="would run code"):
        open_store(tmp_path / "proposals.pkl")
    assert not (tmp_path / "ran").exists()


def test_coco_boxes_are_all_annotations_in_the_files_order(tmp_path):
    annotations = [
        {"image_id": 7, "bbox": [5, 5, 1, 2], "score": 0.1, "segmentation": [[1]]},
        {"image_id": "8", "bbox": None},
        {"image_id": "7", "bbox": ["1.5", 2, 3, 4], "iscrowd": 1, "score": 0.9},
    ]
    images = [
        {"id": 7.0, "coco_url": "http://example.org/val2017/7.jpg"},
        {"id": 8},
        {"id": "empty"},
    ]
    for content in (
        annotations,
        {"annotations": annotations, "images": images, "categories": [{"id": 1}]},
    ):
        (tmp_path / "boxes.json").write_text(json.dumps(content), encoding="utf-8-sig")
        store = open_store(tmp_path / "boxes.json")
        assert store.read("7").boxes.tolist() == [[5, 5, 6, 7], [1.5, 2, 4.5, 6]]
        with pytest.raises(InputError, match="image 8.*bbox None"):
            store.read("8")
    assert store.read("empty").boxes.shape == (0, 4) and store.names["7"] == "val2017/7.jpg"


@pytest.mark.parametrize(
    ("name", "line", "cause"),
    [
        ("hdf5-hengyuan", tsv_line(4, (9, 9), np.ones((6, 4)), np.ones((6, 12))), "image 4 has 6"),
        ("hdf5-kaihua", tsv_line(4, (9, 9), np.ones((101, 4)), np.ones((101, 12))), "at most 100"),
        ("npz", tsv_line("cat", **IMAGES[9]), "integer image ids"),
        ("hdf5-m2", tsv_line("a_9", **IMAGES[9]), "share one number"),
        ("tsv10", "", "needs each image's objects_id"),
    ],
    ids=lambda value: value[:14],
)
def test_a_format_that_would_mangle_the_source_is_refused_first(name, line, cause, tmp_path):
    (tmp_path / "in.tsv").write_text("".join(LINES) + line)
    assert cause in refusal("convert", tmp_path / "in.tsv", output=tmp_path / "out.h5", format=name)
    assert [path.name for path in tmp_path.iterdir()] == ["in.tsv"]


def test_an_id_cannot_lead_out_of_the_store(tmp_path):
    (tmp_path / "in.tsv").write_text(LINES[0] + tsv_line("../escaped", **IMAGES[9]))
    assert "cannot be a file name" in refusal(
        "convert", tmp_path / "in.tsv", output=tmp_path / "out"
    )
    assert not (tmp_path / "escaped.npy").exists()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"boxes": IMAGES[9]["boxes"][::-1]}, "Box 0 differs"),
        ({"boxes": IMAGES[9]["boxes"][:4], "features": np.ones((4, 12))}, "row counts of image 9"),
        (None, "has no image 9"),
    ],
)
def test_joining_and_verifying_catch_a_mismatch(change, cause, source, tmp_path):
    (tmp_path / "base.tsv").write_text(
        LINES[0] + LINES[2] + (tsv_line(9, **IMAGES[9] | change) if change else "")
    )
    assert cause in refusal("convert", source, join=tmp_path / "base.tsv", output=tmp_path / "out")
    assert sorted(path.stem for path in (tmp_path / "out").glob("*.npy")) == ["30", "581929"]
    assert cause in refusal("verify", tmp_path / "base.tsv", boxes=source)


def test_verify_knows_the_boxes_of_a_store_that_holds_none(source, tmp_path):
    command("convert", source, output=tmp_path / "out")
    swapped = tsv_line(9, **IMAGES[9] | {"boxes": IMAGES[9]["boxes"][::-1]})
    (tmp_path / "other.tsv").write_text(LINES[0] + swapped)
    message = refusal("verify", tmp_path / "out", boxes=tmp_path / "other.tsv")
    assert "image 9: Box 0 differs" in message
    assert "image 581929: It is not in" in message


def test_a_repeated_flag_adds_to_the_sources(source, tmp_path):
    (tmp_path / "one.tsv").write_text(LINES[0])
    (tmp_path / "rest.tsv").write_text("".join(LINES[1:]))
    command("verify", source, "--boxes", tmp_path / "one.tsv", boxes=tmp_path / "rest.tsv")


def test_joining_keeps_class_probabilities(source, tmp_path):
    with h5py.File(tmp_path / "base.hdf5", "w") as file:
        for key in IMAGES:
            file[f"{key}_features"], file[f"{key}_cls_prob"] = np.ones((5, 8)), np.eye(5)
    output = tmp_path / "out.hdf5"
    command("convert", source, join=tmp_path / "base.hdf5", output=output, format="hdf5-m2")
    with h5py.File(output) as file:
        np.testing.assert_array_equal(file["9_cls_prob"], np.eye(5))
        np.testing.assert_array_equal(
            file["9_features"], np.hstack([np.ones((5, 8)), IMAGES[9]["features"]])
        )
