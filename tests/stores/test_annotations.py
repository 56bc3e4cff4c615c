"""Every format of labelled boxes."""

import json
import pickle
import shutil

import numpy as np
import pytest
import torch
from annotation_formats import WRITERS, images_of, put, voc, yolo_splits
from conftest import command, contents, edited, final, refusal, shared
from hypothesis import given
from hypothesis import strategies as st

from vc_rcnn_d2 import InputError, open_store
from vc_rcnn_d2.common import json_stream
from vc_rcnn_d2.data.datasets import load_dataset
from vc_rcnn_d2.stores import open_labelled
from vc_rcnn_d2.stores.annotations import coco, csv_boxes, parsing_once


@pytest.fixture
def alphabetical(scenes, tmp_path):
    """Most formats can give only sorted classes and images, and no image without a box."""

    def sort(content):
        names = sorted(one["name"] for one in content["categories"])
        new = {one["id"]: names.index(one["name"]) for one in content["categories"]}
        content["categories"] = [{"id": at, "name": name} for at, name in enumerate(names)]
        for one in content["annotations"]:
            one["category_id"] = new[one["category_id"]]
        used = {one["image_id"] for one in content["annotations"]}
        kept = (one for one in content["images"] if one["id"] in used)
        content["images"] = sorted(kept, key=lambda one: str(one["id"]))

    return edited(scenes, tmp_path / "coco.json", sort)


def test_every_format_gives_the_same_features_steps_and_effects(
    alphabetical, job, train_frozen, tmp_path
):
    sources = {"coco": alphabetical}
    sources |= {
        name: write(tmp_path / name, *images_of(alphabetical)) for name, write in WRITERS.items()
    }
    outcomes = {}
    for name, source in sources.items():
        out = tmp_path / "out" / name
        command(*job[:-1], source, output=out / "features")
        command("verify", out / "features", boxes=source)
        command("verify", tmp_path / "out/coco/features", boxes=source)
        command(*train_frozen(out / "run", annotations=source, SOLVER__MAX_ITER=2, INPUT__VIEWS=1))
        run = final(out / "run")
        assert run.description.class_names == images_of(alphabetical)[1], name
        outcomes[name] = contents(out / "features"), run.state, run.tables.intervened
        torch.testing.assert_close(outcomes[name], outcomes["coco"], atol=1e-4, rtol=1e-4, msg=name)


@pytest.mark.parametrize("name", ["yolo", "open_images"])
def test_normalised_boxes_serve_commands_that_see_no_pictures(
    name, alphabetical, job, tmp_path, capsys
):
    source = WRITERS[name](tmp_path / name, *images_of(alphabetical))
    command(*job[:-1], alphabetical, output=tmp_path / "out")
    printed = []
    for boxes in (alphabetical, source):
        capsys.readouterr()
        command("compare", tmp_path / "out", train_boxes=boxes, resamples=5)
        printed.append(capsys.readouterr().out)
    assert printed[0] == printed[1]
    images, names = images_of(alphabetical)
    images[0]["boxes"][0] = (names[0], 1, 1, 9, 9)
    moved = WRITERS[name](tmp_path / "moved", images, names)
    assert "Box 0 differs" in refusal("verify", tmp_path / "out", boxes=moved)


def test_a_yolo_folder_trains_on_its_training_split_alone(scenes, held_out, train_frozen, tmp_path):
    index = yolo_splits(tmp_path / "set", scenes, held_out)
    for source in (index, index.parent):
        assert {name: len(keys) for name, keys in open_store(source).splits.items()} == {
            "train": 24,
            "val": 12,
        }
    for part in ("valid", "valid/labels", "valid/images"):
        store = open_store(index.parent / part)
        assert len(store) == 12 and store.class_names == images_of(scenes)[1]
    flags = "--train-boxes", index.parent, "--val-boxes", index
    command(*train_frozen(tmp_path / "run", *flags, annotations=None, SOLVER__MAX_ITER=1))
    assert sorted(map(int, final(tmp_path / "run").description.trained_on)) == list(range(24))
    assert (tmp_path / "run/results.json").exists()


def test_yolo_rows_are_told_apart_one_by_one(tmp_path):
    rows = "1 .5 .5 .2 .4 0.93", "", "0.0\t.1 .2 .3 .2 .3 .6 0.8", "2 .5 .5 .2", "0 50 50 20 20"
    put(tmp_path / "labels/a.b.txt", "\ufeff" + "\r\n".join(rows))
    put(tmp_path / "data.yaml", "names:", "  0: no", "  1: 007")
    record = (store := open_store(tmp_path)).read("a.b", strict=False)
    np.testing.assert_allclose(record.shares[:2], [[0.4, 0.3, 0.6, 0.7], [0.1, 0.2, 0.3, 0.6]])
    assert record.labels[:2] == ["007", "no"] and list(record.faults) == [2, 3]
    with pytest.raises(InputError, match="line 4 is '2 .5 .5 .2'"):
        store["a.b"]
    put(tmp_path / "labels/a.b.txt", "0 .5 .5 .2 .4 0.1 0.1 2")
    put(tmp_path / "data.yaml", "nc: 1", "kpt_shape: [1, 3]")
    np.testing.assert_allclose(open_store(tmp_path)["a.b"].shares, [[0.4, 0.3, 0.6, 0.7]])


def test_vocs_lists_choose_the_images_and_a_broken_file_fails_alone(scenes, tmp_path):
    root = voc(tmp_path, *images_of(scenes))
    for name, stems in {"train": [3, 4], "val": [5], "boat_val": ["5 -1", "6  1"]}.items():
        put(root / f"ImageSets/Main/{name}.txt", *stems)
    (root / "Annotations/4.xml").write_text("<annotation><size>")
    assert list(open_labelled(root, split="train")) == ["3", "4"]
    assert list(open_store(root / "ImageSets/Main/val.txt")) == ["5"]
    assert list(open_store(root / "ImageSets/Main/boat_val.txt")) == ["6"]
    for read in (open_store(root).read, open_store(root).read_labels):
        with pytest.raises(InputError, match="4.xml"):
            read("4")


def test_voc_files_find_their_pictures_in_a_folder_beside_them(scenes, tmp_path):
    voc(tmp_path, *images_of(scenes))
    shutil.copytree(scenes.with_name("images"), tmp_path / "train/img")
    (tmp_path / "Annotations").rename(tmp_path / "train/xml")
    assert len(load_dataset(tmp_path).images) == 24


_CSV = "file,class,x1,y1,x2,y2\na.jpg,café,1.5,2,30,40\nb.jpg,dog,5,6,7,8\na.jpg,dog,9,9,3,3\n"


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + _CSV.replace("\n", "\r\n"),
        _CSV.replace("\n", "\r"),
        "sep=;\n" + _CSV.replace(",", ";").replace("1.5", "1,5") + ";;;;;\n",
        "My boxes\n\n" + _CSV.replace(",", "\t").replace("\n", "\n\n"),
        _CSV.replace(",", " , ").replace("file", "File Name").replace("\n", ",\n"),
        _CSV.replace("b.jpg", 'file,class,x1,y1,x2,y2\n"b.jpg"').replace("40\n", "40\n  \n"),
        _CSV.replace("b.jpg,dog", "b.jpg,DOG") + "b.jpg,dog,1,1,2,2\nTotal,,15.5,17,40,51\n",
    ],
    ids=[
        "BOM and CRLF",
        "CR",
        "semicolons",
        "title and tabs",
        "spaces",
        "joined",
        "case and total",
    ],
)
def test_a_csv_as_people_save_it(text, tmp_path):
    (tmp_path / "BOXES.CSV").write_bytes(text.encode())
    store = open_store(tmp_path / "BOXES.CSV")
    assert store.names == {"a": "a.jpg", "b": "b.jpg"} and store["a"].labels == ["café", "dog"]
    assert store["a"].boxes.tolist() == [[1.5, 2, 30, 40], [3, 3, 9, 9]]
    assert store.class_names == ["café", "dog"] and store["b"].labels[0] == "dog"


def test_a_csvs_faults_name_their_rows_across_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(csv_boxes, "_BLOCK", 80)
    path = put(
        tmp_path / "a.csv", _CSV + "c.jpg,,,,,\n" + "b.jpg,cat,1,1,2,2\n" * 9 + "b.jpg,cat,1,x,2,2"
    )
    store = open_store(path)
    assert store["c"].boxes.shape == (0, 4) and store.class_names == ["café", "cat", "dog"]
    assert store.read("b", strict=False).faults == {
        10: "row 14 has ['1', 'x', '2', '2'], not four numbers"
    }
    for content, cause in {
        _CSV.encode("cp1252"): "Save it as UTF-8",
        b"a,b\n1,2": "no header",
        _CSV.replace("class", "x1").encode(): "two columns called x1",
        (_CSV + "b.jpg,dog,1,2,3,4,5,6\n").encode(): "b.jpg,dog,1,2,3,4,5,6",
    }.items():
        path.write_bytes(content)
        with pytest.raises(InputError, match=cause):
            open_store(path)


_JSON = st.recursive(
    st.none() | st.floats(allow_nan=False) | st.integers() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)


@given(content=st.dictionaries(st.text(), st.lists(_JSON)), block=st.integers(1, 200))
def test_streamed_json_is_the_whole_files(content, block, tmp_path_factory):
    path = tmp_path_factory.mktemp("json") / "a.json"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_stream, "_BLOCK", block)
        path.write_text(text := json.dumps(content, indent=block % 2 or None))
        assert list(json_stream.entries(path)) == [
            (name, one) for name in content for one in content[name]
        ]
        path.write_text(text[:-1])
        with pytest.raises(InputError, match="complete JSON"):
            list(json_stream.entries(path))


def test_a_large_file_is_parsed_once_until_it_changes(scenes, tmp_path, monkeypatch):
    monkeypatch.setattr(parsing_once, "LARGE", 0)
    parses, parse = [], coco._parse
    monkeypatch.setattr(coco, "_parse", lambda path: parses.append(path) or parse(path))
    path = edited(
        scenes, tmp_path / "a.json", lambda content: content["annotations"][0].pop("bbox")
    )
    first, second = open_store(path), pickle.loads(pickle.dumps(open_store(path)))
    assert len(parses) == 1 and first.class_names == second.class_names
    for key in first:
        np.testing.assert_equal(*(vars(one.read(key, strict=False)) for one in (first, second)))
    edited(scenes, path, lambda content: content["annotations"][0].update(bbox=[1, 2, 3, 4]))
    assert open_store(path)[0].boxes[0].tolist() == [1, 2, 4, 6]


def test_so_is_a_large_csv(scenes, tmp_path, monkeypatch):
    monkeypatch.setattr(parsing_once, "LARGE", 0)
    path = WRITERS["open_images"](tmp_path, *images_of(scenes))
    first = open_store(path).first()
    monkeypatch.setattr(csv_boxes, "_blocks", None)
    np.testing.assert_equal(vars(open_store(path).first()), vars(first))


def test_an_open_vocabulary_keeps_its_commonest_classes(scenes, train_frozen, validation, tmp_path):
    names = [name for image in images_of(scenes)[0] for name, *_ in image["boxes"]]
    counts = sorted(map(names.count, set(names)))
    command(*train_frozen(tmp_path, "--max-classes", 3, *validation, SOLVER__MAX_ITER=1))
    described = final(tmp_path).description
    assert sorted(described.class_counts) == counts[-3:]
    command("intervene", scenes, max_classes=3, output=tmp_path)
    pairs = (tmp_path / "effects.csv").read_text().splitlines()[1:]
    assert {line.split(",")[0] for line in pairs} == set(described.class_names)


@pytest.mark.parametrize(
    ("source", "kind", "boxes"),
    [
        ("annotations/voc-2012", "Pascal VOC", [122, 114, 379, 275]),
        ("annotations/voc-bccd", "Pascal VOC", [260, 177, 491, 376]),
        ("annotations/yolo", "YOLO", None),
        ("annotations/open-images", "Open Images", None),
        ("annotations/visual-genome", "Visual Genome", [421, 91, 500, 430]),
        ("annotations/csv/data/raccoon_labels.csv", "CSV", [28, 21, 126, 181]),
        ("stores/vinvl-labels/data", "VinVL", [1, 1, 30, 40]),
    ],
)
def test_real_samples(source, kind, boxes, tmp_path, capsys):
    path, folder = shared(f"data/{source}"), shared("data/" + "/".join(source.split("/")[:2]))
    command("inspect", path, images=folder, draw=tmp_path / "a.png")
    assert f" is {kind}" in capsys.readouterr().out and (tmp_path / "a.png").exists()
    assert boxes is None or open_store(path).first().boxes[0].tolist() == boxes
