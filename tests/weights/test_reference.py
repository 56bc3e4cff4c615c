"""Against the outputs of the authors' code and torchvision's ResNet. These need outside files."""

import contextlib
import json
import subprocess
import sys

import numpy as np
import pytest
import torch
import torchvision
from conftest import command, shared, words
from detectron2.modeling import build_model

from vc_rcnn_d2 import InputError
from vc_rcnn_d2.config import load_config, override
from vc_rcnn_d2.dictionary import Dictionary
from vc_rcnn_d2.modeling import pair_log_loss, self_loss
from vc_rcnn_d2.modeling.backbones.resnet import run_trunk
from vc_rcnn_d2.stores import open_store
from vc_rcnn_d2.weights import load_into, load_trained, read_weights
from vc_rcnn_d2.weights.imagenet import TRUNK


@pytest.fixture(scope="module")
def authors_checkpoint(tmp_path_factory):
    path = tmp_path_factory.mktemp("authors") / "model_final.pth"
    subprocess.run([sys.executable, shared("reference/make_checkpoint.py"), path, "0"], check=True)
    return path


@pytest.mark.slow
def test_heads_give_the_authors_logits(authors_checkpoint):
    reference = {
        k: torch.tensor(v) for k, v in np.load(shared("reference/heads_seed0.npz")).items()
    }
    heads = load_trained(authors_checkpoint).model.roi_heads.requires_grad_(False)
    heads.context_predictor.set_dictionary(
        Dictionary.load(shared("data/authors/dic_coco.npy"), shared("data/authors/stat_prob.npy"))
    )
    logits = heads.self_predictor(reference["features"])
    torch.testing.assert_close(logits, reference["self_logits"], atol=1e-4, rtol=0)
    torch.testing.assert_close(self_loss(logits, reference["labels"]), reference["loss_self"])

    counts, their_loss = reference["boxes_per_image"].tolist(), 0
    for image, labels in enumerate(reference["labels"].split(counts)):
        from_x, from_y = heads.context_predictor(reference["features"].split(counts)[image])
        wanted = reference[f"context_logits_{image}"]
        torch.testing.assert_close(from_x[:, None] + from_y[None], wanted, atol=1e-4, rtol=0)
        their_loss += (
            pair_log_loss(from_x[None], from_y[None], labels[None])[0].fill_diagonal_(0).mean()
        )
    torch.testing.assert_close(their_loss, reference["loss_context"])


@pytest.mark.slow
def test_the_authors_checkpoint_gives_the_authors_features(authors_checkpoint, tmp_path):
    folder = shared("data/bottom-up")
    lines = (folder / "train2014_obj36.tsv").read_bytes().splitlines(keepends=True)
    (tmp_path / "three.tsv").write_bytes(b"".join(lines[:3]))
    command(
        "extract",
        weights=authors_checkpoint,
        images=folder / "images",
        boxes=tmp_path / "three.tsv",
        output=tmp_path / "out",
        precision="fp32",
    )
    for name, wanted in np.load(shared("reference/features_seed0.npz")).items():
        found = np.load(tmp_path / "out" / f"{int(name[-12:])}.npy")
        errors = np.linalg.norm(found - wanted, axis=1) / np.linalg.norm(wanted, axis=1)
        print(name, errors.max())
        assert errors.max() < 1e-4


@pytest.mark.slow
def test_training_goes_on_from_the_authors_files(authors_checkpoint, tmp_path):
    folder = shared("data/coco-full-size")
    settings = {
        "MODEL.WEIGHTS": authors_checkpoint,
        "MODEL.VC.DICTIONARY": shared("data/authors/dic_coco.npy"),
        "MODEL.VC.PRIOR": shared("data/authors/stat_prob.npy"),
        "INPUT.MIN_SIZE_TRAIN": [96],
        "DATALOADER.NUM_WORKERS": 0,
        "SOLVER.IMS_PER_BATCH": 2,
        "SOLVER.MAX_ITER": 2,
        "OUTPUT_DIR": tmp_path,
    }
    command(
        *("train", "--config-file", "vc_R_101_FPN.yaml", "--train-images", folder / "images"),
        *("--train-json", folder / "instances.json", *words(settings)),
    )
    before, after = load_trained(authors_checkpoint), load_trained(tmp_path / "model_final.pth")
    assert after.cfg.MODEL.VC.CONVENTIONS == "authors"
    assert after.model.roi_heads.context_predictor.intervention.prior[0] == pytest.approx(
        0.30635, abs=1e-5
    )
    old, new = (one.model.roi_heads.context_predictor.centre.weight for one in (before, after))
    assert 0 < (new - old).norm() < 0.01 * old.norm()


@pytest.mark.parametrize(
    ("name", "depth"), [("timm/resnet18.a1_in1k", 18), ("timm/resnet50.tv_in1k", 50)]
)
@pytest.mark.slow
def test_a_converted_trunk_is_torchvisions(name, depth):
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    try:
        weights = read_weights(name)
    except InputError:
        pytest.skip(f"needs {name} from Hugging Face")
    theirs = getattr(torchvision.models, f"resnet{depth}")().eval()
    theirs.load_state_dict(load_file(hf_hub_download(name, "model.safetensors")))
    shape = {
        "MODEL.RESNETS.DEPTH": depth,
        "MODEL.RESNETS.RES2_OUT_CHANNELS": 64 if depth < 50 else 256,
    }
    cfg = load_config("vc_R_101_FPN.yaml", words(shape | {"MODEL.DEVICE": "cpu"}))
    override(cfg, weights.settings)
    model = build_model(cfg).eval()
    load_into(model, weights, [TRUNK])

    torch.manual_seed(0)
    rgb = torch.randint(256, (3, 96, 128), dtype=torch.uint8)
    with torch.no_grad():
        assert cfg.INPUT.FORMAT == "RGB"
        stages = run_trunk(
            model.backbone.bottom_up,
            model.preprocess_image([{"image": rgb}]).tensor,
            model.backbone.convolve,
        )
        x = torchvision.transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))(
            rgb / 255
        )
        x = theirs.maxpool(theirs.relu(theirs.bn1(theirs.conv1(x[None]))))
        for number in range(1, 5):
            x = getattr(theirs, f"layer{number}")(x)
            torch.testing.assert_close(stages[f"res{number + 1}"], x, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("annotations", "images"),
    [
        ("labelme/annotations.json", "labelme"),
        ("labelme/annotations.json", "labelme/JPEGImages"),
        ("lvis/lvis_val_100.json", "lvis/images"),
        ("roboflow/_annotations.coco.json", "roboflow"),
    ],
)
def test_real_exports_extract_for_the_images_present(annotations, images, checkpoint, tmp_path):
    folder = shared("data/exports")
    with pytest.raises(SystemExit) if "labelme" not in images else contextlib.nullcontext():
        command(
            "extract",
            weights=checkpoint,
            images=folder / images,
            boxes=folder / annotations,
            output=tmp_path,
        )
    content, store = json.loads((folder / annotations).read_text()), open_store(tmp_path)
    assert len(store.names) == 3
    for key in store.names:
        rows = sum(str(one["image_id"]) == key for one in content["annotations"])
        assert store.read(key).features.shape == (rows, 64)
