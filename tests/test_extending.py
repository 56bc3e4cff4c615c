"""A backbone, an objective, an annotation format and a feature layout, from outside the package."""

import json

import numpy as np
import pytest
from conftest import ROOT, final, python

from vc_rcnn_d2 import open_store

_SCRIPT = """
import json, sys
from vc_rcnn_d2 import cli
for line in json.loads(sys.argv[1]):
    cli.main([line[0], "--import", "outside_project", *line[1:]])
"""


@pytest.mark.slow
def test_all_four_train_extract_verify_and_report(train, validation, scenes, tmp_path, monkeypatch):
    """In a process of its own, since nothing can be unregistered."""
    source, boxes, run = open_store(scenes), tmp_path / "scenes.boxes", tmp_path / "run"
    lines = [
        f"{record.image_name} {label} {' '.join(map(str, box))}\n"
        for record in source.values()
        for label, box in zip(record.labels, record.boxes, strict=True)
    ]
    boxes.write_text("".join(lines))
    parts = {"MODEL__BACKBONE__NAME": "build_patches", "MODEL__VC__CONTEXT": "crowding"}
    inputs = "--images", scenes.with_name("images"), "--boxes", boxes
    commands = [
        train(run, *validation, annotations=boxes, **parts),
        (
            "extract",
            "--weights",
            run / "model_final.pth",
            *inputs,
            "--output",
            tmp_path / "out.zip",
        ),
        ("verify", tmp_path / "out.zip", "--boxes", boxes),
        ("report", run),
    ]
    monkeypatch.chdir(ROOT / "tests")
    python("-c", _SCRIPT, json.dumps([list(map(str, line)) for line in commands]))

    counts = {key: len(record.boxes) for key, record in source.items() if len(record.boxes)}
    assert {key: len(rows) for key, rows in np.load(tmp_path / "out.zip").items()} == counts
    weights = final(run)
    assert weights.state["roi_heads.context_predictor.usual"] == pytest.approx(
        np.mean([*counts.values()])
    )
    assert weights.description.config["MODEL"]["PIXEL_STD"] == [64] * 3
    assert json.loads((run / "results.json").read_text())["context"]["squared_error"] > 0
    page = (run / "report.html").read_text()
    assert "8 x 8 patches" in page and "context: squared error" in page
