"""Each output format read as its consumers read it, with none of our readers."""

import base64
import csv
import io
import json
import pickle
from functools import partial

import h5py
import lmdb
import numpy as np
from pyarrow import parquet


def _npy(path):
    return {int(file.stem): {"features": np.load(file)} for file in path.glob("*.npy")}


def _captioning(path):
    found = {}
    for file in path.with_name(f"{path.name}_att").glob("*.npz"):
        features = np.load(file)["feat"]
        np.testing.assert_allclose(np.load(f"{path}_fc/{file.stem}.npy"), features.mean(0))
        found[int(file.stem)] = {
            "features": features,
            "boxes": np.load(f"{path}_box/{file.stem}.npy"),
        }
    return found


def _npz(path):
    archives = {
        int(file.name.split("_")[-1].split(".")[0]): np.load(file) for file in path.glob("*.npz")
    }
    return {
        key: {
            "features": one["x"].T,
            "boxes": one["bbox"],
            "size": (one["image_w"], one["image_h"]),
        }
        for key, one in archives.items()
    }


def _mmf(path):
    found = {}
    for file in path.glob("*_info.npy"):
        assert b"numpy._core" not in file.read_bytes()
        info, stem = np.load(file, allow_pickle=True).item(), file.name.removesuffix("_info.npy")
        found[int(stem.split("_")[-1])] = {
            "features": np.load(path / f"{stem}.npy"),
            "boxes": info["bbox"],
            "size": (info["image_width"], info["image_height"]),
        }
    return found


def _hengyuan(path):
    pickled = path.with_name(f"{path.stem}_imgid2idx.pkl").read_bytes()
    assert pickled[:2] == b"\x80\x02" and b"numpy" not in pickled
    found = {}
    with h5py.File(path) as file:
        for key, row in pickle.loads(pickled).items():
            boxes, spatial = file["image_bb"][row], file["spatial_features"][row]
            np.testing.assert_allclose(spatial[:, 4:], spatial[:, 2:4] - spatial[:, :2], atol=1e-6)
            size = tuple(np.rint(boxes[0, 2:] / spatial[0, 2:4]))
            found[key] = {"features": file["image_features"][row], "boxes": boxes, "size": size}
    return found


def _kaihua(path):
    found = {}
    with h5py.File(path) as file:
        assert file["features"].shape[2] == 100 and file["ids"].dtype == np.int32
        for row, key in enumerate(file["ids"]):
            real = file["features"][row].sum(0) > 0
            found[key] = {
                "features": file["features"][row].T[real],
                "boxes": file["boxes"][row].T[real],
                "size": (file["widths"][row], file["heights"][row]),
            }
    return found


def _meshed(path):
    with h5py.File(path) as file:
        return {int(name[:-9]): {"features": file[name][()]} for name in file if "features" in name}


def _tsv(path):
    csv.field_size_limit(1 << 30)
    found = {}
    for row in csv.reader(path.read_text().splitlines(), delimiter="\t"):
        boxes, features = (
            np.frombuffer(base64.b64decode(field), "<f4").reshape(int(row[-3]), -1)
            for field in row[-2:]
        )
        size = (int(row[1]), int(row[2]))[:: 1 if len(row) == 6 else -1]
        found[int(row[0].split("_")[-1])] = {"features": features, "boxes": boxes, "size": size}
    return found


def _parquet(path):
    table = parquet.read_table(path)
    dtype = table.schema.field("features").type.value_type.value_type.bit_width // 8
    return {
        int(row["id"]): {
            "features": np.array(row["features"], f"f{dtype}"),
            "boxes": np.array(row["boxes"], np.float32),
            "size": (row["width"], row["height"]),
        }
        for row in table.to_pylist()
    }


def _oscar(layout, path):
    found, lines = {}, {}
    with open(path) as file:
        for number, offset in enumerate(path.with_suffix(".lineidx").read_text().split()):
            file.seek(int(offset))
            key, *row = [field.strip() for field in file.readline().split("\t")]
            lines[key], image = number, {}
            if layout == "objects":
                content = json.loads(row[0])
                encoded = [base64.b64decode(one["feature"]) for one in content["objects"]]
                count, raw = len(encoded), b"".join(encoded)
                image["boxes"] = np.array([one["rect"] for one in content["objects"]])
                image["size"] = content["image_w"], content["image_h"]
            else:
                count, text = (
                    row
                    if layout == "columns"
                    else map(json.loads(row[0]).get, ["num_boxes", "features"])
                )
                raw = base64.b64decode(text)
            image["features"] = np.frombuffer(raw, np.float32).reshape(int(count), -1)
            found[int(key.split("_")[-1])] = image
    if layout == "columns":
        assert json.loads(path.with_name("imageid2idx.json").read_text()) == lines
    return found


def _lmdb_values(path):
    # Version 1 of the data format is the one that every release of the library reads.
    assert path.read_bytes()[16:24] == bytes.fromhex("dec0efbe01000000")
    with lmdb.open(str(path), subdir=False, readonly=True, lock=False) as database:
        return dict(database.begin().cursor())


def _lmdb_captioning(path):
    att, fc, box = (_lmdb_values(path.with_name(f"out_{one}.lmdb")) for one in ("att", "fc", "box"))
    found = {}
    for key in pickle.loads(att[b"__keys__"]):
        rows, mean, boxes = (
            np.load(io.BytesIO(one[key.encode("ascii")])) for one in (att, fc, box)
        )
        np.testing.assert_allclose(mean, rows["feat"].mean(0))
        found[int(key)] = {"features": rows["feat"], "boxes": boxes}
    return found


def _lmdb_mmf(path):
    values, found = _lmdb_values(path), {}
    for key in pickle.loads(values[b"keys"]):
        assert b"numpy._core" not in values[key]
        info = pickle.loads(values[key])
        size = info["image_width"], info["image_height"]
        found[int(key)] = {"features": info["features"], "boxes": info["bbox"], "size": size}
    return found


# Each format's output name and reader.
LAYOUTS = {
    "npy": ("out", _npy),
    "captioning": ("out", _captioning),
    "npz": ("out", _npz),
    "mmf": ("out", _mmf),
    "hdf5-hengyuan": ("train36.hdf5", _hengyuan),
    "hdf5-kaihua": ("out.h5", _kaihua),
    "hdf5-m2": ("out.hdf5", _meshed),
    "tsv": ("out.tsv", _tsv),
    "tsv10": ("out.tsv", _tsv),
    "parquet": ("out", _parquet),
    "parquet-fp16": ("out.parquet", _parquet),
    "vinvl": ("predictions.tsv", partial(_oscar, "objects")),
    "oscar": ("train.feature.tsv", partial(_oscar, "json")),
    "oscar-retrieval": ("features.tsv", partial(_oscar, "columns")),
    "lmdb-captioning": ("out_att.lmdb", _lmdb_captioning),
    "lmdb-mmf": ("out.lmdb", _lmdb_mmf),
}


def tsv_line(image_id, size, boxes, features, ten=False):
    def text(array, dtype="<f4"):
        return base64.b64encode(np.asarray(array, dtype).tobytes()).decode()

    labels = [text(range(len(boxes)), "<i8"), text(np.ones(len(boxes)))] * 2
    start = [*size[::-1], *labels] if ten else size
    return "\t".join(map(str, [image_id, *start, len(boxes), text(boxes), text(features)])) + "\n"
