"""A damaged file of any kind gives a plain error or a result, and never a traceback."""

import json
import shutil
from contextlib import suppress

import numpy as np
import pytest
from conftest import command
from layouts import LAYOUTS, tsv_line
from PIL import Image

from vc_rcnn_d2 import InputError
from vc_rcnn_d2.data.images import load_image
from vc_rcnn_d2.stores import open_store
from vc_rcnn_d2.weights import read_weights

pytestmark = pytest.mark.filterwarnings("ignore")


def refusals(path, read, count=40):
    """How many of some damaged copies, each put in the file's place, are refused."""
    whole, random, refused = path.read_bytes(), np.random.default_rng(0), count
    for _ in range(count):
        content = np.frombuffer(whole, np.uint8).copy()
        content[random.integers(min(len(whole), 400), size=3)] = random.integers(256, size=3)
        path.write_bytes(content[: random.integers(len(whole)) if random.random() < 0.3 else None])
        with suppress(InputError):
            read()
            refused -= 1
    return refused


def read_all(path):
    store = open_store(path)
    return list(map(store.read, store.names))


@pytest.mark.parametrize("name", ["npy", "captioning", "npz", "mmf", "tsv"])
def test_stores(name, tmp_path):
    (tmp_path / "in.tsv").write_text(tsv_line(7, (64, 48), [[1, 2, 30, 40]], np.ones((1, 12))))
    output = tmp_path / "store" / LAYOUTS[name][0]
    command("convert", tmp_path / "in.tsv", format=name, output=output)
    path = max(
        one for one in output.parent.rglob("*.[nt]*") if one.is_file() and "_fc" not in str(one)
    )
    assert refusals(path, lambda: read_all(output))


@pytest.mark.parametrize("suffix", ["jpg", "png", "tiff", "webp", "gif", "bmp", "ppm"])
def test_pictures(suffix, scenes, tmp_path):
    Image.open(scenes.with_name("images") / "0.png").save(path := tmp_path / f"image.{suffix}")
    assert refusals(path, lambda: load_image(path))


def test_weights(checkpoint, tmp_path):
    path = shutil.copy(checkpoint, tmp_path / "model.pth")
    assert refusals(path, lambda: read_weights(path), 20)


@pytest.mark.parametrize("value", [5, "text", [1], [[]], {"id": {}}, [{"ids": []}]], ids=str)
@pytest.mark.parametrize("field", ["images", "annotations", "categories"])
def test_json_of_another_shape(field, value, scenes, tmp_path):
    content = json.loads(scenes.read_text()) | {field: value}
    (tmp_path / "boxes.json").write_text(json.dumps(content))
    with pytest.raises(SystemExit, match="boxes.json"):
        command("intervene", tmp_path / "boxes.json", output=tmp_path)
