"""Loading is strict and runs no code, and files of format version 1 keep opening."""

import json
import pickle
import re
import tarfile
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
import torchvision
from conftest import ROOT, RunsCode, command, narrow_config, randomised, refusal, words
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.config import LazyConfig, instantiate
from detectron2.modeling import build_model
from detectron2.structures import Boxes
from PIL import Image

from vc_rcnn_d2 import FeatureExtractor, InputError
from vc_rcnn_d2.config import keys as config
from vc_rcnn_d2.config import load_config
from vc_rcnn_d2.dictionary import Dictionary
from vc_rcnn_d2.weights import load_into, load_trained, read_weights
from vc_rcnn_d2.weights.imagenet import TRUNK

IMAGE = np.random.RandomState(0).randint(256, size=(48, 64, 3), dtype=np.uint8)
BOXES = [[3, 4, 40, 30], [20, 10, 64, 48]]


def test_damaged_and_dangerous_files_are_refused_with_the_cause(checkpoint, tmp_path):
    (tmp_path / "cut.pth").write_bytes(checkpoint.read_bytes()[:100_000])
    torch.save({"model": RunsCode(tmp_path / "ran")}, tmp_path / "code.pth")
    (tmp_path / "code.pkl").write_bytes(pickle.dumps({"model": RunsCode(tmp_path / "ran")}))
    torch.save({"encoder.weight": torch.ones(1)}, tmp_path / "bert.pth")
    content = torch.load(checkpoint)
    content["vc_rcnn"]["format_version"] = 2
    torch.save(content, tmp_path / "future.pth")
    causes = {
        "cut.pth": "truncated",
        "code.pth": "would run code",
        "code.pkl": "would run code",
        "bert.pth": "not a model that can be used",
        "future.pth": "format version 2",
        "absent.pth": "do not exist",
    }
    for name, cause in causes.items():
        with pytest.raises(InputError, match=f"{name}.*{cause}"):
            load_trained(tmp_path / name)
    (tmp_path / "code.yaml").write_text(f"SEED: !!python/object/apply:os.mkdir ['{tmp_path}/ran']")
    with pytest.raises(InputError, match="code.yaml"):
        load_config(tmp_path / "code.yaml")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"MODEL.RESNETS.DEPTH": 101}, "res4.6.conv1.weight is missing"),
        ({"MODEL.FPN.OUT_CHANNELS": 8}, "the model needs"),
        ({"MODEL.VC.CONTEXT": "none"}, "has no place"),
    ],
)
def test_weights_for_another_architecture_are_an_error(checkpoint, change, cause):
    with pytest.raises(InputError, match=f"(?s)another architecture.*{cause}"):
        load_into(build_model(narrow_config(change)), read_weights(checkpoint))


def test_caffe2_weights_load_as_stock_detectron2_loads_them(tmp_path):
    blobs = {"fc1000_w": np.ones((3, 3), np.float32), "fc1000_b": np.ones(3, np.float32)}
    blobs["conv1_b"] = np.ones(16, np.float32)  # As in MSRA's R-50.pkl
    branches = {
        "shortcut": "branch1",
        "conv1": "branch2a",
        "conv2": "branch2b",
        "conv3": "branch2c",
    }
    for key, tensor in randomised(narrow_config()).backbone.bottom_up.state_dict().items():
        layer, kind = re.fullmatch(r"(.*?)\.((?:norm\.)?\w+)", key).groups()
        stem = "conv1" if kind == "weight" else "res_conv1"
        name = (
            stem
            if "stem" in layer
            else "_".join(branches.get(part, part) for part in layer.split("."))
        )
        if suffix := {"weight": "w", "norm.weight": "bn_s", "norm.bias": "bn_b"}.get(kind):
            blobs[f"{name}_{suffix}"] = tensor.numpy()
    (tmp_path / "R-50.pkl").write_bytes(pickle.dumps(blobs, protocol=2))

    ours, stock = build_model(narrow_config()), build_model(narrow_config())
    weights = read_weights(tmp_path / "R-50.pkl")
    load_into(ours, weights, [TRUNK])
    DetectionCheckpointer(stock).load(str(tmp_path / "R-50.pkl"))
    found, wanted = (model.backbone.bottom_up.state_dict() for model in (ours, stock))
    torch.testing.assert_close(found, wanted, atol=2e-5, rtol=0)
    assert (
        weights.settings["INPUT.FORMAT"] == "BGR"
        and weights.settings["MODEL.RESNETS.STRIDE_IN_1X1"]
    )


def test_our_checkpoint_loads_into_stock_detectron2(checkpoint, detector):
    stock = build_model(load_config(detector.with_suffix(".yaml")))
    DetectionCheckpointer(stock).load(str(checkpoint))
    ours = {
        key: value
        for key, value in read_weights(checkpoint).state.items()
        if "predictor" not in key
    }
    torch.testing.assert_close({key: stock.state_dict()[key] for key in ours}, ours)


def test_an_export_is_the_same_model(checkpoint, tmp_path):
    command("export", weights=checkpoint, output=tmp_path / "hub")
    assert {path.name for path in (tmp_path / "hub").iterdir()} == {
        "README.md",
        "config.json",
        "model.safetensors",
    }
    assert load_trained(tmp_path / "hub").fingerprint() == load_trained(checkpoint).fingerprint()
    found, wanted = (
        FeatureExtractor.from_checkpoint(one)(IMAGE, BOXES)
        for one in (tmp_path / "hub", checkpoint)
    )
    np.testing.assert_array_equal(found, wanted)
    assert "from vc_rcnn_d2 import FeatureExtractor" in (tmp_path / "hub/README.md").read_text()
    command("export", weights=checkpoint, output=tmp_path / "one.safetensors")
    assert (
        load_trained(tmp_path / "one.safetensors").fingerprint()
        == load_trained(checkpoint).fingerprint()
    )
    assert "not empty" in refusal("export", weights=checkpoint, output=tmp_path / "hub")


def test_a_hub_name_opens_an_export(checkpoint, tmp_path, monkeypatch):
    """Through the hub's own client, offline, on a cache as a download would have left it."""
    repository, commit = tmp_path / "models--owner--model", "0" * 40
    (repository / "refs").mkdir(parents=True)
    (repository / "refs/main").write_text(commit)
    command("export", weights=checkpoint, output=repository / "snapshots" / commit)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert load_trained("owner/model").fingerprint() == load_trained(checkpoint).fingerprint()


def test_imagenet_base_features_are_the_pooled_last_stage(tmp_path):
    torch.manual_seed(0)
    resnet = torchvision.models.resnet50().eval()
    torch.save(resnet.state_dict(), tmp_path / "resnet50.pth")
    extractor = FeatureExtractor.from_checkpoint(
        tmp_path / "resnet50.pth", "fp32", config_file="imagenet_R_50.yaml"
    )
    image = np.array(Image.fromarray(IMAGE).resize((512, 448)))
    boxes = torch.tensor([[10.0, 20, 300, 200], [0, 0, 512, 448]])
    with torch.no_grad():
        pixels = torchvision.transforms.functional.to_tensor(image)
        pixels = torchvision.transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))(
            pixels
        )
        last = torch.nn.Sequential(*list(resnet.children())[:-2])(pixels[None])
    wanted = torchvision.ops.roi_align(last, [boxes], 7, 1 / 32, aligned=True).mean((2, 3))
    np.testing.assert_allclose(extractor(image, boxes), wanted, rtol=1e-3, atol=1e-2)


@pytest.fixture(scope="module")
def resnet(tmp_path_factory):
    path = tmp_path_factory.mktemp("resnet") / "model.safetensors"
    safetensors.torch.save_file(torchvision.models.resnet18().state_dict(), path)
    return path


@pytest.mark.parametrize(
    ("change", "matters"),
    [
        ({"MODEL.ROI_BOX_HEAD.POOLER_RESOLUTION": 1}, True),
        ({"MODEL.RESNETS.RES5_DILATION": 2}, True),
        ({"INPUT.MAX_SIZE_TEST": 500}, True),
        ({"MODEL.BACKBONE.FREEZE_AT": 0, "INPUT.MAX_SIZE_TRAIN": 9, "SOLVER.MAX_ITER": 1}, False),
    ],
    ids=str,
)
def test_the_fingerprint_follows_the_settings_that_decide_a_feature(change, matters, checkpoint):
    trained = load_trained(checkpoint)
    before = trained.fingerprint()
    trained.cfg.merge_from_list(words(change))
    assert (trained.fingerprint() != before) == matters


def test_a_key_added_later_changes_no_fingerprint_until_it_is_set(checkpoint, monkeypatch):
    before, add_keys = load_trained(checkpoint).fingerprint(), config.add_vc_rcnn_config

    def with_a_new_key(cfg):
        add_keys(cfg)
        cfg.MODEL.FPN.NEW = 1

    monkeypatch.setattr(config, "add_vc_rcnn_config", with_a_new_key)
    trained = load_trained(checkpoint)
    assert trained.fingerprint() == before
    trained.cfg.MODEL.FPN.NEW = 2
    assert trained.fingerprint() != before


@pytest.mark.parametrize("kind", ["resnetblur18", "resnetaa18", "resnet18"])
def test_only_plain_resnets_load_as_plain_ones(kind, resnet, tmp_path):
    (tmp_path / resnet.name).symlink_to(resnet)
    (tmp_path / "config.json").write_text(json.dumps({"architecture": kind}))
    with nullcontext() if kind == "resnet18" else pytest.raises(InputError, match=f"is a {kind}"):
        assert f"{TRUNK}stem.conv1.weight" in read_weights(tmp_path).state


def test_an_old_tar_checkpoint_is_named_for_what_it_is(resnet, tmp_path):
    with tarfile.open(tmp_path / "resnet50-19c8e357.pth", "w") as archive:
        archive.add(resnet.parent, "storages", recursive=False)
    with pytest.raises(InputError, match="tar archive.*timm/resnet50.tv_in1k"):
        read_weights(tmp_path / "resnet50-19c8e357.pth")


def test_a_detector_with_no_fpn_gives_its_own_box_features(detector, tmp_path):
    dc5 = {"MODEL.BACKBONE.NAME": "build_resnet_backbone", "MODEL.RESNETS.RES5_DILATION": 2}
    dc5 |= {f"MODEL.{key}_FEATURES": ["res5"] for key in ("RESNETS.OUT", "RPN.IN", "ROI_HEADS.IN")}
    dc5 |= {"MODEL.ANCHOR_GENERATOR.SIZES": [[32]], "INPUT.MIN_SIZE_TEST": 48}
    cfg = load_config(detector.with_suffix(".yaml"), words(dc5))
    (tmp_path / "dc5.yaml").write_text(cfg.dump())
    stock = randomised(cfg).eval().requires_grad_(False)
    torch.save({"model": stock.state_dict()}, tmp_path / "dc5.pth")
    pixels = stock.preprocess_image(
        [{"image": torch.tensor(IMAGE[..., ::-1].copy()).permute(2, 0, 1)}]
    )
    pooled = stock.roi_heads.box_pooler([stock.backbone(pixels.tensor)["res5"]], [Boxes(BOXES)])
    ours = FeatureExtractor.from_checkpoint(
        tmp_path / "dc5.pth", "fp32", config_file=tmp_path / "dc5.yaml"
    )
    np.testing.assert_allclose(
        ours(IMAGE, BOXES), stock.roi_heads.box_head(pooled), atol=1e-4, rtol=1e-4
    )


@pytest.mark.skipif(not hasattr(torch.backends, "fp32_precision"), reason="needs torch 2.9")
def test_a_callers_choice_of_tf32_is_neither_used_nor_changed(checkpoint, monkeypatch):
    matmul, seen = torch.backends.cuda.matmul, []
    monkeypatch.setattr(matmul, "fp32_precision", "tf32")
    extractor = FeatureExtractor.from_checkpoint(checkpoint, "fp32")
    extractor.model.backbone.register_forward_hook(lambda *_: seen.append(matmul.fp32_precision))
    extractor(IMAGE, BOXES)
    assert seen == ["ieee"] and matmul.fp32_precision == "tf32"


def test_the_lazy_config_builds_the_same_network():
    cfg = load_config("vc_R_101_FPN.yaml", ["MODEL.DEVICE", "cpu"])
    from_yaml = randomised(cfg)
    lazy = instantiate(LazyConfig.load(str(ROOT / "configs/vc_R_101_FPN_lazy.py")).model)
    lazy.load_state_dict(from_yaml.state_dict())
    trained = [[one.requires_grad for one in model.parameters()] for model in (lazy, from_yaml)]
    assert trained[0] == trained[1]
    cfg.INPUT.MIN_SIZE_TEST = 64
    np.testing.assert_array_equal(
        *(FeatureExtractor(one, cfg, "fp32")(IMAGE, BOXES) for one in (lazy, from_yaml))
    )


FROZEN = json.loads(Path(__file__).with_name("format_version_1.json").read_text())


def frozen_checkpoint(path):
    random = np.random.RandomState(0)  # Its stream never changes.
    state = {
        key: torch.tensor(
            random.uniform(0.5 if "var" in key else -0.3, 0.6 if len(shape) < 2 else 0.3, shape)
        ).float()
        for key, shape in FROZEN["shapes"].items()
    }
    torch.save({"model": state, "vc_rcnn": FROZEN["description"]}, path)
    return path


def test_a_checkpoint_of_version_1_gives_the_features_that_it_gave(tmp_path):
    extractor = FeatureExtractor.from_checkpoint(frozen_checkpoint(tmp_path / "model.pth"), "fp32")
    np.testing.assert_allclose(extractor(IMAGE, BOXES), FROZEN["features"], rtol=1e-3, atol=1e-3)


def test_a_dictionary_of_version_1_opens(tmp_path):
    np.savez(
        tmp_path / "z.npz",
        format_version=1,
        entries=np.eye(2, 8),
        prior=[0.25, 0.75],
        class_names=["b", "a"],
    )
    dictionary = Dictionary.load(tmp_path / "z.npz").ordered_as(["a", "b"], "z.npz")
    assert dictionary.prior.tolist() == [0.75, 0.25] and dictionary.entries[0, 1] == 1


def test_a_store_of_version_1_resumes(tmp_path):
    for folder in ("in", "out/.vc-rcnn/journal"):
        (tmp_path / folder).mkdir(parents=True)
    for key in "12":
        Image.fromarray(IMAGE).save(tmp_path / f"in/{key}.ppm")
        np.save(tmp_path / f"in/{key}.npy", BOXES)
    (tmp_path / "out/.vc-rcnn/manifest.json").write_text(json.dumps(FROZEN["manifest"]))
    (tmp_path / "out/.vc-rcnn/journal/1-a.jsonl").write_text(json.dumps(FROZEN["journal"]) + "\n")
    np.save(tmp_path / "out/1.npy", np.zeros((2, 8), np.float32))
    weights = frozen_checkpoint(tmp_path / "model.pth")
    command(
        "extract",
        weights=weights,
        images=tmp_path / "in",
        boxes=tmp_path / "in",
        output=tmp_path / "out",
    )
    assert not np.load(tmp_path / "out/1.npy").any()
    np.testing.assert_allclose(
        np.load(tmp_path / "out/2.npy"), FROZEN["features"], rtol=1e-3, atol=1e-3
    )
