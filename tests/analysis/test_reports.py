"""The demo, the report and the ablation, as a user runs them."""

import json
import re
import shutil

import numpy as np
import pytest
from conftest import QUICK, command, edited, refusal, words

from vc_rcnn_d2.analysis.demo import predicted_effects
from vc_rcnn_d2.data.datasets import load_dataset
from vc_rcnn_d2.data.scenes import CLASSES, GRAPH


@pytest.mark.slow
def test_the_demo_learns_and_can_be_run_again(tmp_path, capsys):
    demo = "demo", "--output", tmp_path, "--scenes", 300, "SOLVER.MAX_ITER", 120
    command(*demo)
    results = json.loads((tmp_path / "run/results.json").read_text())
    assert results["self"]["top1"] > 95 and results["bbox"]["AP"] > 90
    assert results["context"]["log_loss"] < results["context"]["prior_log_loss"] - 0.1
    # An attention that has collapsed to one entry makes y's term a constant.
    assert results["context"]["y_shuffled"] > results["context"]["log_loss"] + 0.5
    validation = load_dataset(tmp_path / "val/instances.json", [tmp_path / "val"])
    errors = np.abs(
        predicted_effects(tmp_path / "run/model_final.pth", validation)[1] - GRAPH.true_effects()
    )
    assert (
        max(
            errors[x, y]
            for x, y in np.ndindex(6, 6)
            if GRAPH.can_be_adjusted(CLASSES[x], CLASSES[y])
        )
        < 0.06
    )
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
    assert len(addresses) == 9 and set(addresses) == {"data:image/"}


@pytest.mark.slow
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
    assert first.endswith(again) and re.search(r"\| VC +(\| [-+\d.]+ ± [\d.]+ +){3}\|.*±", again)
    assert "other settings" in refusal(*arguments, "SOLVER.MAX_ITER", 8)
    assert "SEED would be ignored" in refusal(*arguments, "SEED", 8)


@pytest.mark.parametrize("change", ["a box", "a picture"])
@pytest.mark.slow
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
