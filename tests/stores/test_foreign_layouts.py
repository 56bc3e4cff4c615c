"""Layouts as other tools write them, and what is particular to Parquet and LMDB."""

import base64
import json
import pickle

import h5py
import lmdb
import numpy as np
import pytest
from conftest import RunsCode, command, refusal, shared
from layouts import tsv_line
from torch.utils.data import DataLoader

from vc_rcnn_d2 import InputError, open_store
from vc_rcnn_d2.stores.formats import parquet

RANDOM = np.random.default_rng(0)
SIZE = 128, 96
BOXES = {
    key: np.sort(RANDOM.uniform(1, 90, (key, 2, 2)), 1).reshape(-1, 4).astype("f4")
    for key in (3, 1, 2)
}
ROWS = {key: RANDOM.random((key, 2048), np.float32) for key in BOXES}


def text(array):
    return base64.b64encode(array.tobytes()).decode()


def vilbert_npy(folder):
    for key in BOXES:
        entry = {"bbox": BOXES[key], "features": ROWS[key], "image_width": 128, "image_height": 96}
        np.save(folder / f"{key}.npy", entry | {"num_boxes": 1, "objects": np.arange(key - 1)})
    return folder


def vilbert_lmdb(folder, encode=lambda array: array):
    with lmdb.open(str(folder)) as database, database.begin(write=True) as writing:
        for key in BOXES:
            entry = {"boxes": encode(BOXES[key]), "features": encode(ROWS[key]), "image_w": "128"}
            writing.put(b"%d" % key, pickle.dumps(entry | {"image_h": "96"}))
        writing.put(b"keys", pickle.dumps([b"%d" % key for key in BOXES]))
    return folder


def older_vilbert_lmdb(folder):
    return vilbert_lmdb(folder, text)


def gqa(folder):
    index = {}
    for shard, keys in enumerate([(3, 1), (2,)]):
        with h5py.File(folder / f"gqa_objects_{shard}.h5", "w") as file:
            for name, arrays in {"features": ROWS, "bboxes": BOXES}.items():
                file[name] = [
                    np.pad(arrays[key], ((0, 5 - key), (0, 0)), constant_values=7) for key in keys
                ]
        size = {"width": 128, "height": 96, "file": shard}
        index |= {key: size | {"idx": row, "objectsNum": key} for row, key in enumerate(keys)}
    (folder / "gqa_objects_info.json").write_text(json.dumps(index))
    assert list(open_store(folder / "gqa_objects_1.h5")) == ["2"]
    return folder


def ban(folder):
    with h5py.File(folder / "train.hdf5", "w") as file:
        file["image_features"] = np.concatenate(list(ROWS.values()))
        file["image_bb"] = boxes = np.concatenate(list(BOXES.values()))
        file["spatial_features"] = np.hstack([boxes, boxes[:, 2:] - boxes[:, :2]]) / (SIZE * 3)
        file["pos_boxes"] = np.array([[0, 3], [3, 4], [4, 6], [0, 0]], np.int32)
    (folder / "train_imgid2idx.pkl").write_bytes(pickle.dumps({3: 0, 1: 1, 2: 2}, 2))
    return folder / "train.hdf5"


def vinvl(folder):
    with open(folder / "predictions.tsv", "w") as file:
        for key in BOXES:
            pairs = zip(BOXES[key].tolist(), ROWS[key], strict=True)
            objects = [{"rect": box, "class": "dog", "feature": text(row)} for box, row in pairs]
            print(
                f"http://example.org/a/{key}.png",
                json.dumps({"objects": objects}),
                sep="\t",
                file=file,
            )
    (folder / "predictions.lineidx").write_text("0\n17\n")  # Stale
    return folder / "predictions.tsv"


def oscar(folder):
    with open(folder / "features.tsv", "w") as file:
        for key, boxes in BOXES.items():
            geometry = np.hstack([boxes, boxes[:, 2:] - boxes[:, :2]]) / (SIZE * 3)
            print(
                f"{key:012}",
                key,
                text(np.hstack([ROWS[key], geometry], dtype="f4")),
                sep="\t",
                file=file,
            )
    return folder / "features.tsv"


@pytest.mark.parametrize(
    "write", [vilbert_npy, vilbert_lmdb, older_vilbert_lmdb, gqa, ban, vinvl, oscar]
)
def test_base_features_are_read_and_joined(write, job, tmp_path):
    (tmp_path / "base").mkdir()
    base, output = write(tmp_path / "base"), tmp_path / "out/train.feature.tsv"
    command(*job[:-1], base, "--join", output=output, format="oscar")
    command("verify", output, boxes=base)
    for key, boxes in BOXES.items():
        record = open_store(output)[key]
        np.testing.assert_array_equal(record.features[:, :2048], ROWS[key])
        np.testing.assert_allclose(record.boxes, boxes, atol=1e-4)
        assert record.features.shape[1] == 2048 + 6 * (write is oscar) + 64 and record.size == SIZE
    if write in (oscar, vinvl):  # Oscar's other files have these keys, on the same lines.
        given, written = (
            [line.split("\t")[0] for line in one.read_text().splitlines()] for one in (base, output)
        )
        assert given == written


def test_dictionaries_run_no_code(tmp_path):
    entry = {"bbox": RunsCode(tmp_path / "ran")}
    (tmp_path / "npy").mkdir()
    np.save(tmp_path / "npy/1.npy", entry)
    with lmdb.open(str(tmp_path / "db")) as database, database.begin(write=True) as writing:
        writing.put(b"1", pickle.dumps(entry))
    for name in ("npy", "db"):
        with pytest.raises(InputError, match="would run code"):
            open_store(tmp_path / name)[1]
    assert not (tmp_path / "ran").exists()


@pytest.fixture
def source(tmp_path):
    lines = [tsv_line(key, SIZE, BOXES[key], ROWS[key]) for key in BOXES]
    (tmp_path / "in.tsv").write_text("".join(lines) + tsv_line(4, SIZE, [], []))
    return tmp_path / "in.tsv"


def test_an_lmdb_that_is_cut_short_is_refused(source, tmp_path):
    command("convert", source, output=tmp_path / "a.lmdb", format="lmdb-mmf")
    (tmp_path / "b.lmdb").write_bytes((tmp_path / "a.lmdb").read_bytes()[:20000])
    with pytest.raises(InputError, match="cut short"):
        open_store(tmp_path / "b.lmdb")


def test_parquet_shards_grow_beside_the_users_files(source, tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "IMAGES_PER_SHARD", 2)
    (output := tmp_path / "out").mkdir()
    (output / "README.md").write_text("mine")
    command("convert", source, output=output, format="parquet-fp16")
    source.write_text(source.read_text() + tsv_line(5, SIZE, BOXES[1], ROWS[1]))
    command("convert", source, output=output)
    names = [f"part-{shard:05}-of-00003.parquet" for shard in range(3)]
    assert sorted(path.name for path in output.iterdir()) == ["README.md", *names]
    store = open_store(output)
    np.testing.assert_array_equal(store[3].features, ROWS[3].astype(np.float16))
    assert store[4].features.shape == (0, 2048) and len(store) == 5
    command("verify", output, boxes=source)
    source.write_text(tsv_line(5, SIZE, BOXES[1], 1e6 * ROWS[1]))
    assert "too large" in refusal(
        "convert", source, output=tmp_path / "more", format="parquet-fp16"
    )


@pytest.mark.parametrize("name", ["parquet", "lmdb-captioning", "vinvl"])
def test_forked_workers_read_a_store_that_is_open(name, source, tmp_path):
    command("convert", source, output=tmp_path / "out", format=name)
    store = open_store(tmp_path / "out")
    assert len(store[3].features) == len(pickle.loads(pickle.dumps(store))[3].features) == 3
    loader = DataLoader(store, None, sampler=list(store), num_workers=2, collate_fn=vars)
    assert {one["key"]: len(one["features"]) for one in loader} == {"3": 3, "1": 1, "2": 2, "4": 0}


def test_an_image_with_no_rows_is_named_and_one_with_no_features_fails(
    source, job, tmp_path, capsys
):
    command("convert", source, output=tmp_path / "bu", format="captioning")
    command("verify", tmp_path / "bu", boxes=source)
    assert capsys.readouterr().out.count("leave it out of their data.\n  image 4") == 2
    (tmp_path / "bu_att/.vc-rcnn/manifest.json").unlink()
    (tmp_path / "bu_att/2.npz").unlink()
    message = refusal(*job[:-1], tmp_path / "bu_att", "--join", output=tmp_path / "out")
    assert "1 image(s) failed" in message and "image 2" in message


def test_real_samples():
    record = open_store(shared("data/stores/vilbert"))[333826]
    assert record.features.shape == (100, 2048) and record.size == (482, 640)
    (record,) = open_store(shared("data/stores/vinvl-features")).values()
    assert record.features.shape == (10, 2048) and record.labels[0] == "book"
