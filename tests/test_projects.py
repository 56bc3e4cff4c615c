"""The demo, the report, the ablation and the examples, as a user runs them."""

import json
import re
import shutil
import subprocess
import sys

import pytest
from conftest import QUICK, ROOT, command, edited, refusal, words

from vc_rcnn_d2.weights import read_weights


def python(*arguments):
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


def test_the_demo_learns_and_can_be_run_again(tmp_path, capsys):
    demo = "demo", "--output", tmp_path, "--scenes", 300, "SOLVER.MAX_ITER", 120
    command(*demo)
    results = json.loads((tmp_path / "run/results.json").read_text())
    assert results["self"]["top1"] > 95 and results["bbox"]["AP"] > 90
    assert results["context"]["log_loss"] < results["context"]["prior_log_loss"] - 0.1
    # An attention that has collapsed to one entry makes y's term a constant.
    assert results["context"]["y_shuffled"] > results["context"]["log_loss"] + 0.5
    assert len(list(tmp_path.glob("features/*.npy"))) == 60
    command(*demo)
    assert capsys.readouterr().out.count(f"{tmp_path}/report.html") == 2
    assert "other files" in refusal("demo", output=tmp_path / "run")


@pytest.mark.parametrize("context", ["intervention", "none"])
def test_the_report_is_self_contained_and_names_stay_text(
    context, train, scenes, held_out, tmp_path
):
    def rename(content):
        for category in content["categories"]:
            category["name"] += '"><script>{{ 7 * 7 }}$\\x{$'

    annotations = edited(scenes, tmp_path / "in.json", rename)
    flags = (
        "--val-json",
        edited(held_out, tmp_path / "val.json", rename),
        "--val-images",
        held_out.parent,
    )
    command(
        *train(
            tmp_path / "run",
            *flags,
            annotations=annotations,
            MODEL__VC__CONTEXT=context,
            TEST__SAMPLE_PERIOD=9,
        )
    )
    command("report", tmp_path / "run")
    page = (tmp_path / "run/report.html").read_text()
    assert "<script" not in page and "boat&#34;&gt;&lt;script&gt;{{ 7 * 7 }}" in page
    addresses = re.findall(r'(?:src|href)="(.{11})', page)
    assert len(addresses) == 10 and set(addresses) == {"data:image/"}


def test_the_ablation_prints_its_table_and_resumes(scenes, held_out, tmp_path, capsys):
    held_out = shutil.copytree(held_out.parent, tmp_path / "val") / held_out.name
    arguments = (
        *("ablate", "--config-file", "vc_R_101_FPN.yaml", "--output", tmp_path / "out"),
        *("--train-json", scenes, "--train-images", scenes.with_name("images")),
        *("--val-json", held_out, "--val-images", held_out.with_name("images")),
        *("--seeds", 0, 1, "--variants", "det", "vc", "--", *words(QUICK)[:-2]),
    )
    command(*arguments)
    first = capsys.readouterr().out
    command(*arguments)
    again = capsys.readouterr().out
    assert first.endswith(again) and re.search(r"\| VC +(\| [-+\d.]+ ± [\d.]+ +){5}\|", again)
    assert "other settings" in refusal(*arguments, "SOLVER.MAX_ITER", 8)
    assert "SEED would be ignored" in refusal(*arguments, "SEED", 8)


@pytest.mark.parametrize("change", ["a box", "a picture"])
def test_the_ablation_does_not_resume_on_other_data(change, scenes, held_out, tmp_path):
    held_out = shutil.copytree(held_out.parent, tmp_path / "val") / held_out.name
    arguments = (
        *("ablate", "--config-file", "vc_R_101_FPN.yaml", "--output", tmp_path / "out"),
        *("--train-json", scenes, "--train-images", scenes.with_name("images")),
        *("--val-json", held_out, "--val-images", held_out.with_name("images")),
        *("--seeds", 0, "--variants", "det", "--", *words(QUICK)[:-2]),
    )
    command(*arguments)
    if change == "a box":
        edited(held_out, held_out, lambda c: c["annotations"][0].update(bbox=[1, 1, 20, 20]))
    else:
        shutil.copy(tmp_path / "val/images/1000001.png", tmp_path / "val/images/1000000.png")
    assert "other settings or data" in refusal(*arguments)


@pytest.fixture(scope="module")
def stock_options(checkpoint, scenes, tmp_path_factory):
    dictionary = tmp_path_factory.mktemp("dictionary") / "z.npz"
    data = "--train-json", scenes, "--train-images", scenes.with_name("images")
    command("dictionary", "--weights", checkpoint, *data, output=dictionary)
    shared_keys = (
        "MODEL.DEVICE",
        "MODEL.PIXEL_STD",
        "MODEL.ROI_BOX_HEAD.FC_DIM",
        "INPUT.MIN_SIZE_TRAIN",
    )
    settings = {key: QUICK[key] for key in shared_keys} | {
        "MODEL.VC.DICTIONARY": dictionary,
        "DATALOADER.NUM_WORKERS": 0,
        "SOLVER.IMS_PER_BATCH": 2,
        "SOLVER.MAX_ITER": 3,
        "SOLVER.STEPS": [],
    }
    return scenes, scenes.with_name("images"), *words(settings)


@pytest.mark.parametrize("example", ["other_backbone", "auxiliary_loss"])
def test_the_training_examples_learn_a_context_loss(example, stock_options, detector, tmp_path):
    config = [detector.with_suffix(".yaml")] * (example == "auxiliary_loss")
    python(ROOT / f"examples/{example}.py", *config, *stock_options, "OUTPUT_DIR", tmp_path)
    metrics = json.loads((tmp_path / "metrics.json").read_text().splitlines()[-1])
    assert metrics["loss_context"] > 0 and ("loss_rpn_cls" in metrics) == bool(config)
    assert (
        read_weights(tmp_path / "model_final.pth")
        .state["roi_heads.context_predictor.centre.bias"]
        .any()
    )


def test_the_pipeline_example(checkpoint, scenes):
    printed = python(
        ROOT / "examples/data_pipeline.py", checkpoint, scenes, scenes.with_name("images")
    )
    assert re.fullmatch(r"(\(8, \d, 64\)\n){3}", printed)


def test_importing_only_registers_and_extraction_imports_no_extra():
    script = """
import logging, os, sys, torch, detectron2.modeling as d2
from detectron2.data import DatasetCatalog

def state():
    return [dict(os.environ), torch.get_num_threads(), torch.get_rng_state().tolist(),
            list(logging.root.handlers), list(DatasetCatalog), torch.backends.cudnn.allow_tf32]

before = state()
import vc_rcnn_d2.cli.extract
assert state() == before and "VCROIHeads" in d2.ROI_HEADS_REGISTRY
print(sorted({"transformers", "openvino", "pycocoevalcap", "huggingface_hub"} & set(sys.modules)))
"""
    assert python("-c", script) == "[]\n"
