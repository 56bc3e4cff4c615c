"""Files that the released commit writes open, verify and resume here."""

import json
import re
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from conftest import (
    QUICK,
    ROOT,
    assert_same,
    command,
    contents,
    edited,
    final,
    only_images,
    refusal,
    words,
)
from layouts import LAYOUTS

from vc_rcnn_d2 import cli
from vc_rcnn_d2.config import load_config
from vc_rcnn_d2.dictionary import Dictionary

pytestmark = pytest.mark.slow

RELEASED = "266a295"
FORMATS = ["npy", "captioning", "npz", "mmf", "hdf5-kaihua", "hdf5-m2", "tsv"]
_SCRIPT = """
import json, os, sys, vc_rcnn_d2.cli as cli
assert cli.__file__.startswith(os.getcwd())
for line in json.load(sys.stdin):
    cli.main(line)
"""


def training(scenes, output, *more):
    data = "--train-json", scenes, "--train-images", scenes.with_name("images")
    changes = {"SOLVER.OPTIMIZER": "adamw", "SOLVER.CHECKPOINT_PERIOD": 4, "OUTPUT_DIR": output}
    return "train", "--config-file", "vc_R_101_FPN.yaml", *data, *more, *words(QUICK | changes)


def extraction(old, boxes, output, name="npy"):
    inputs = "--weights", old / "run/model_final.pth", "--images", old / "images", "--boxes", boxes
    return "extract", *inputs, "--precision", "fp32", "--format", name, "--output", output


@pytest.fixture(scope="module")
def old(scenes, tmp_path_factory):
    """A folder of what the released code wrote."""
    if sys.version_info < (3, 12):
        pytest.skip("the released code needs Python 3.12")
    code, old = tmp_path_factory.mktemp("code"), tmp_path_factory.mktemp("old")
    archive = subprocess.run(["git", "archive", RELEASED], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"needs the commit {RELEASED}, which this copy lacks")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=code, check=True)
    (old / "images").symlink_to(scenes.with_name("images"))
    weights = "--weights", old / "run/model_final.pth"
    data = "--train-json", scenes, "--train-images", old / "images"
    first = edited(scenes, old / "first.json", only_images(range(12)))
    lines = [
        training(scenes, old / "run"),
        ("export", *weights, "--output", old / "export"),
        ("dictionary", *weights, *data, "--precision", "fp32", "--output", old / "z.npz"),
        extraction(old, scenes, old / "whole"),
        ("convert", old / "whole", "--boxes", scenes, "--format", "npz", "--output", old / "copy"),
    ]
    for name in FORMATS:
        output = LAYOUTS[name][0]
        lines.append(extraction(old, first, old / f"finished-{name}" / output, name))
        lines.append((*extraction(old, scenes, old / f"half-{name}" / output, name), "--shard=0/2"))
    script = json.dumps([list(map(str, line)) for line in lines])
    subprocess.run([sys.executable, "-c", _SCRIPT], input=script, text=True, cwd=code, check=True)
    return old


@pytest.mark.parametrize("weights", ["run/model_final.pth", "export"])
def test_its_models_give_the_same_features(weights, old, scenes, tmp_path):
    command(*extraction(old, scenes, tmp_path / "out"), weights=old / weights)
    assert_same(contents(tmp_path / "out"), contents(old / "whole"))


def test_its_dictionary_is_ours(old, scenes, tmp_path):
    data = {"train_json": scenes, "train_images": old / "images", "precision": "fp32"}
    command("dictionary", weights=old / "export", **data, output=tmp_path / "z.npz")
    theirs, ours = (Dictionary.load(folder / "z.npz") for folder in (old, tmp_path))
    np.testing.assert_allclose(theirs.entries, ours.entries, atol=1e-5)


@pytest.mark.parametrize("resumed", [False, True])
def test_its_run_is_repeated_or_resumed_to_the_same_weights(resumed, old, scenes, tmp_path):
    if resumed:
        shutil.copy(old / "run/model_0000003.pth", tmp_path)
    command(*training(scenes, tmp_path, "--resume"))
    assert ("model_0000001.pth" not in [path.name for path in tmp_path.iterdir()]) == resumed
    torch.testing.assert_close(final(tmp_path).state, final(old / "run").state)


@pytest.mark.parametrize("state", ["finished", "half"])
@pytest.mark.parametrize("name", FORMATS)
def test_its_stores_verify_and_go_on(name, state, old, scenes, tmp_path, capsys):
    output = shutil.copytree(old / f"{state}-{name}", tmp_path / "store") / LAYOUTS[name][0]
    if state == "finished":
        command("verify", output, boxes=old / "first.json")
        assert "12 image(s) were written in format version 1" in capsys.readouterr().out
    for _ in range(2):
        command(*extraction(old, scenes, output, name))
    assert "0/24" not in capsys.readouterr().err.split()  # Its rows were not extracted again.
    assert_same(contents(output), contents(old / "whole"))
    command("verify", output, boxes=scenes)
    (manifest,) = tmp_path.rglob("manifest.json")
    assert json.loads(manifest.read_text())["format_version"] == 2


def test_its_conversion_resumes(old, scenes, tmp_path):
    copy = shutil.copytree(old / "copy", tmp_path / "copy")
    (copy / "3.npz").unlink()
    command("convert", old / "whole", boxes=scenes, format="npz", output=copy)
    assert_same(contents(copy), contents(old / "whole"))


def test_its_stores_still_know_their_boxes_and_their_model(old, scenes, checkpoint, tmp_path):
    store = shutil.copytree(old / "whole", tmp_path / "store")
    other = edited(scenes, tmp_path / "other.json", lambda c: c["annotations"].reverse())
    assert "The boxes differ" in refusal("convert", store, boxes=other, output=tmp_path / "out")
    assert "The boxes differ" in refusal(*extraction(old, other, store))
    assert "weights_sha256" in refusal(*extraction(old, scenes, store), weights=checkpoint)


def test_every_command_in_the_released_manual_still_parses():
    listed = subprocess.run(
        ["git", "grep", "-h", "", RELEASED, "--", "*.md"], cwd=ROOT, capture_output=True, text=True
    )
    if listed.returncode:
        pytest.skip("needs the project's history")
    programs = {
        "vc-rcnn": [],
        "python train_net.py": ["train"],
        "python extract_features.py": ["extract"],
    }
    found = re.findall(
        rf"(?m)^\./run ({'|'.join(programs)}) (.*)", listed.stdout.replace("\\\n", " ")
    )
    assert len(found) > 15
    for program, rest in found:
        arguments = cli.parse([*programs[program], *shlex.split(rest, comments=True)])
        if arguments.command in ("train", "ablate"):
            load_config(arguments.config_file, arguments.opts)
