"""The examples, as a user runs them."""

import json
import re

import pytest
from conftest import QUICK, ROOT, command, python, words

from vc_rcnn_d2 import InputError
from vc_rcnn_d2.common.hub import model_folder
from vc_rcnn_d2.weights import read_weights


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
@pytest.mark.slow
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


@pytest.mark.slow
def test_the_pipeline_example(checkpoint, scenes):
    printed = python(
        ROOT / "examples/data_pipeline.py", checkpoint, scenes, scenes.with_name("images")
    )
    assert re.fullmatch(r"(\(8, \d, 64\)\n){3}", printed)


@pytest.mark.slow
def test_the_notebook(capsys):
    try:
        model_folder("timm/vit_small_patch14_dinov2.lvd142m")
    except InputError:
        pytest.skip("needs the shipped model's trunk, and the model hub cannot be reached")
    cells, names = json.loads((ROOT / "examples/photograph.ipynb").read_text())["cells"], {}
    for cell in (one for one in cells if one["cell_type"] == "code"):
        exec("".join(cell["source"]), names)
    printed = capsys.readouterr().out
    assert "(2, 1024) float32" in printed and "Box 1: person" in printed and "Box 2: tie" in printed
