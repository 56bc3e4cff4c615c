import functools
import json
import os
import pickle
import shutil
import subprocess
import sys
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import huggingface_hub.constants  # noqa: F401
import matplotlib
import numpy as np
import pytest
import torch
from detectron2.modeling import build_model
from hypothesis import settings
from simulated_gpu import simulated_gpu

from vc_rcnn_d2 import cli
from vc_rcnn_d2.config import load_config
from vc_rcnn_d2.data.scenes import CLASSES, write_scenes
from vc_rcnn_d2.stores import open_store
from vc_rcnn_d2.weights import Description, read_weights, save_checkpoint

ROOT = Path(__file__).parents[1]
SHARED = Path(os.environ.get("VC_RCNN_SHARED", ROOT.parent / "shared"))

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("quick")

needs_gpu = pytest.mark.gpu


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(params=["simulated", pytest.param("real", marks=needs_gpu)])
def gpu(request):
    """Gives a context in which "cuda" works."""
    return simulated_gpu if request.param == "simulated" else nullcontext


@pytest.fixture(params=["cpu", "simulated", pytest.param("real", marks=needs_gpu)])
def device(request):
    with simulated_gpu() if request.param == "simulated" else nullcontext():
        yield "cpu" if request.param == "cpu" else "cuda"


def shared(name):
    if not (SHARED / name).exists():
        pytest.skip(f"needs ../shared/{name}, which is not part of the project")
    return SHARED / name


def words(settings):
    return [str(word) for pair in settings.items() for word in pair]


def flags(**values):
    """train_json=A becomes --train-json A."""
    return words({f"--{name.replace('_', '-')}": value for name, value in values.items()})


def command(*arguments, **values):
    """`values` are more flags, which take the place of any of the same name."""
    line, changes = list(map(str, arguments)), flags(**values)
    for flag in changes[::2]:
        if flag in line and flag not in ("--boxes", "--join"):
            del line[line.index(flag) : line.index(flag) + 2]
    cli.main([*line, *changes])


def refusal(*arguments, **values):
    """The message with which a command stops."""
    with pytest.raises(SystemExit) as stop:
        command(*arguments, **values)
    assert str(stop.value.code).startswith("error: ")
    return stop.value.code


def final(folder):
    return read_weights(folder / "model_final.pth")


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


DETECTOR_YAML = """
MODEL:
  DEVICE: cpu
  PIXEL_STD: [58.0, 58.0, 58.0]
  BACKBONE: {NAME: build_resnet_fpn_backbone}
  RESNETS:
    OUT_FEATURES: [res2, res3, res4, res5]
    STEM_OUT_CHANNELS: 16
    RES2_OUT_CHANNELS: 32
    WIDTH_PER_GROUP: 8
  FPN: {IN_FEATURES: [res2, res3, res4, res5], OUT_CHANNELS: 16}
  ANCHOR_GENERATOR: {SIZES: [[16], [32], [64], [128], [256]]}
  RPN: {IN_FEATURES: [p2, p3, p4, p5, p6], POST_NMS_TOPK_TEST: 60}
  ROI_HEADS: {NAME: StandardROIHeads, IN_FEATURES: [p2, p3, p4, p5], NUM_CLASSES: 6}
  ROI_BOX_HEAD: {NAME: FastRCNNConvFCHead, NUM_FC: 2, FC_DIM: 64, POOLER_RESOLUTION: 7}
INPUT: {MIN_SIZE_TEST: 96, MIN_SIZE_TRAIN: [96]}
"""


@pytest.fixture(scope="session")
def detector(tmp_path_factory):
    """A stock Faster R-CNN, saved as the model zoo saves them, with its config beside it."""
    folder = tmp_path_factory.mktemp("detector")
    (folder / "model.yaml").write_text(DETECTOR_YAML)
    state = randomised(load_config(folder / "model.yaml")).state_dict()
    arrays = {key: tensor.numpy() for key, tensor in state.items()}
    arrays["proposal_generator.anchor_generator.cell_anchors.0"] = torch.zeros(3, 4).numpy()
    (folder / "model.pkl").write_bytes(pickle.dumps({"model": arrays, "__author__": "tests"}))
    return folder / "model.pkl"


class RunsCode:
    """Unpickling this without protection creates `path`."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


QUICK = NARROW_R50 | {
    "MODEL.RESNETS.OUT_FEATURES": ["res2", "res3"],
    "MODEL.FPN.IN_FEATURES": ["res2", "res3"],
    "MODEL.ROI_HEADS.IN_FEATURES": ["p2", "p3"],
    "MODEL.BACKBONE.FREEZE_AT": 1,
    "MODEL.VC.WARMUP_FRACTION": 0.3,
    "INPUT.MIN_SIZE_TRAIN": [72, 96],
    "INPUT.MIN_SIZE_TEST": 96,
    "DATALOADER.NUM_WORKERS": 0,
    "SOLVER.IMS_PER_BATCH": 4,
    "SOLVER.MAX_ITER": 7,
    "SOLVER.WARMUP_ITERS": 2,
    "SOLVER.STEPS": [5],
    "SOLVER.BASE_LR": 0.002,
    "SOLVER.PRECISION": "fp32",
    "TEST.SAMPLE_PERIOD": 0,
    "SEED": 1,
}


def _training(recipe, settings, scenes, output, *more, annotations="", images=None, **changes):
    settings = settings | {key.replace("__", "."): value for key, value in changes.items()}
    data = (
        "--train-json",
        annotations or scenes,
        "--train-images",
        images or scenes.with_name("images"),
    )
    start = "train", "--config-file", recipe, *(() if annotations is None else data)
    return *start, *more, *words(settings | {"OUTPUT_DIR": output})


@pytest.fixture
def train(scenes):
    """Makes the arguments of a quick run. In `changes`, A__B stands for the key A.B."""
    return partial(_training, "vc_R_101_FPN.yaml", QUICK, scenes)


@pytest.fixture(scope="session")
def held_out(tmp_path_factory):
    """Other scenes, with other ids."""
    return write_scenes(tmp_path_factory.mktemp("held_out"), 12, seed=1)


@pytest.fixture
def validation(held_out):
    return "--val-json", held_out, "--val-images", held_out.with_name("images")


@pytest.fixture
def job(checkpoint, scenes, tmp_path):
    """The arguments of an extraction, without its output, on a copy of the scenes."""
    shutil.copytree(scenes.parent, tmp_path / "in")
    inputs = "--images", tmp_path / "in/images", "--boxes", tmp_path / "in/instances.json"
    return "extract", "--weights", checkpoint, "--precision", "fp32", *inputs


def contents(path):
    store = open_store(path)
    return {key: store.read(key).features for key in store.names}


def assert_same(one, other):
    assert one.keys() == other.keys()
    for key in one:
        np.testing.assert_allclose(one[key].ravel(), other[key].ravel(), atol=1e-4)


def only_images(keys):
    """A change for `edited`."""

    def change(content):
        content["images"] = [one for one in content["images"] if one["id"] in keys]
        content["annotations"] = [one for one in content["annotations"] if one["image_id"] in keys]

    return change


def torchrun(processes, script, *arguments):
    launcher = "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"
    line = sys.executable, *launcher, f"--nproc-per-node={processes}", ROOT / script, *arguments
    subprocess.run(list(map(str, line)), check=True)


def python(*arguments):
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


_VIT = {"img_size": 64, "depth": 2, "num_heads": 2, "embed_dim": 32}
TRUNKS = {
    "vit": ("vit_tiny_patch16_224", _VIT),
    "vit with registers": (
        "vit_small_patch14_reg4_dinov2",
        _VIT | {"img_size": 56, "init_values": 1.0},
    ),
    "convnext": (
        "convnext_atto",
        {"depths": [1, 1, 1, 1], "dims": [8, 8, 16, 32], "ls_init_value": 1.0},
    ),
}


@pytest.fixture(scope="session")
def trunk(tmp_path_factory):
    """Makes the folder of a tiny timm model with random weights."""

    @functools.cache
    def folder(kind, seed=0, width=None):
        import timm

        architecture, shape = TRUNKS[kind]
        shape = shape | ({"embed_dim": width} if width else {})
        torch.manual_seed(seed)
        model, path = timm.create_model(architecture, **shape), tmp_path_factory.mktemp("trunk")
        timm.models.save_for_hf(model, path, model_args=shape, safe_serialization=True)
        return path

    return folder


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    """The hub's client has chosen its folder by now, and matplotlib keeps its fonts'."""
    monkeypatch.setenv("MPLCONFIGDIR", matplotlib.get_cachedir())
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder := tmp_path_factory.mktemp("cache")))
    return folder / "vc_rcnn_d2"


@pytest.fixture
def train_frozen(scenes, trunk):
    """As `train`, with the frozen-trunk recipe on a tiny ViT."""
    quick = {
        "MODEL.DEVICE": "cpu",
        "MODEL.TIMM.NAME": trunk("vit"),
        "MODEL.REGION_HEAD.HIDDEN_DIM": 16,
        "MODEL.ROI_BOX_HEAD.FC_DIM": 64,
        **{f"INPUT.{end}_SIZE_{use}": 128 for end in ("MIN", "MAX") for use in ("TRAIN", "TEST")},
        "INPUT.MIN_SIZE_TRAIN": [128],
        "DATALOADER.NUM_WORKERS": 0,
        "SOLVER.IMS_PER_BATCH": 4,
        "SOLVER.EPOCHS": 2,
        "SOLVER.PRECISION": "fp32",
        "TEST.SAMPLE_PERIOD": 0,
        "SEED": 1,
    }
    return partial(_training, "vc_dinov2_S.yaml", quick, scenes)
