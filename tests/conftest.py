import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from detectron2.modeling import build_model
from hypothesis import settings

from vc_rcnn_d2 import cli
from vc_rcnn_d2.config import load_config
from vc_rcnn_d2.data.scenes import CLASSES, write_scenes
from vc_rcnn_d2.weights import Description, save_checkpoint

ROOT = Path(__file__).parents[1]
SHARED = Path(os.environ.get("VC_RCNN_SHARED", ROOT.parent / "shared"))

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("quick")

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
DEVICES = ["cpu", pytest.param("cuda", marks=needs_gpu)]


def shared(name):
    if not (SHARED / name).exists():
        pytest.skip(f"needs ../shared/{name}, which is not part of the project")
    return SHARED / name


def words(settings):
    return [str(word) for pair in settings.items() for word in pair]


def command(*arguments):
    cli.main([str(word) for word in arguments])


def refusal(*arguments):
    """The message with which a command stops."""
    with pytest.raises(SystemExit) as stop:
        command(*arguments)
    assert str(stop.value.code).startswith("error: ")
    return stop.value.code


def process(*arguments, **options):
    line = [sys.executable, "-c", "from vc_rcnn_d2.cli import main; main()", *map(str, arguments)]
    return subprocess.Popen(line, text=True, **options)


def edited(annotations, path, change):
    content = json.loads(annotations.read_text())
    change(content)
    path.write_text(json.dumps(content))
    return path


NARROW_R50 = {
    "MODEL.DEVICE": "cpu",
    "MODEL.WEIGHTS": "",
    "MODEL.PIXEL_STD": [58.0, 57.0, 59.0],
    "MODEL.RESNETS.DEPTH": 50,
    "MODEL.RESNETS.STEM_OUT_CHANNELS": 16,
    "MODEL.RESNETS.RES2_OUT_CHANNELS": 32,
    "MODEL.RESNETS.WIDTH_PER_GROUP": 8,
    "MODEL.FPN.OUT_CHANNELS": 16,
    "MODEL.ROI_BOX_HEAD.FC_DIM": 64,
    "MODEL.ROI_HEADS.NUM_CLASSES": len(CLASSES),
    "MODEL.VC.ATTENTION_DIM": 8,
    "INPUT.MIN_SIZE_TEST": 120,
}


def narrow_config(changes=None):
    return load_config("vc_R_101_FPN.yaml", words(NARROW_R50 | (changes or {})))


def randomised(cfg, seed=0):
    """A model whose norms, biases and dictionary all matter to its output."""
    torch.manual_seed(seed)
    model = build_model(cfg)
    for key, tensor in model.state_dict().items():
        if key.endswith(("running_var", "norm.weight", "dictionary", "prior")):
            tensor.uniform_(0.5, 1.5).mul_(0.3 if key.endswith("conv3.norm.weight") else 1)
        elif key.endswith(("running_mean", "bias")):
            tensor.normal_(std=0.1)
    return model


def write_checkpoint(path, changes=None, seed=0):
    cfg = narrow_config(changes)
    save_checkpoint(path, randomised(cfg, seed), Description.of(cfg, CLASSES))
    return path


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    return write_checkpoint(tmp_path_factory.mktemp("weights") / "model.pth")


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """instances.json, beside images/."""
    return write_scenes(tmp_path_factory.mktemp("scenes"), 24, seed=0)
