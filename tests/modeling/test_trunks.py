"""timm's models as backbones, against timm's own forward pass."""

import shutil

import numpy as np
import pytest
import timm
import torch
import torchvision
from conftest import TRUNKS, command, contents, final, refusal, shared, words
from detectron2.modeling import build_model
from detectron2.structures import ImageList
from PIL import Image

from vc_rcnn_d2 import FeatureExtractor, InputError
from vc_rcnn_d2.config import load_config, override
from vc_rcnn_d2.kernels.int8 import weight_levels
from vc_rcnn_d2.modeling import TimmTrunk, family_of

IMAGE = Image.fromarray(np.random.default_rng(0).integers(256, size=(150, 200, 3), dtype=np.uint8))
BOXES = torch.tensor([[3.0, 4, 120, 90], [100, 60, 200, 150], [50, 50, 56, 58]])


def by_timm(model, image, boxes, long_side=448):
    """Box means of timm's own feature maps, with its own normalisation."""
    stride, about = model.feature_info[-1]["reduction"], model.pretrained_cfg
    size = [round(side * long_side / max(image.size) / stride) * stride for side in image.size]
    pixels = torchvision.transforms.functional.to_tensor(
        image.resize(size, Image.Resampling.BICUBIC)
    )
    pixels = torchvision.transforms.Normalize(about["mean"], about["std"])(pixels)
    with torch.no_grad():
        (maps,) = model.eval().forward_intermediates(
            pixels[None], 1, norm=True, intermediates_only=True
        )
    scaled = boxes * torch.tensor(size * 2) / torch.tensor(image.size * 2)
    return torchvision.ops.roi_align(maps.contiguous(), [scaled], 3, 1 / stride, aligned=True).mean(
        (2, 3)
    )


def base_features(name, image, boxes):
    extractor = FeatureExtractor.from_checkpoint(
        name, "fp32", config_file="timm_base_features.yaml"
    )
    return torch.from_numpy(extractor(image, boxes))


@pytest.mark.parametrize("kind", TRUNKS)
def test_base_features_are_timms_last_layer_averaged_over_the_box(kind, trunk):
    options = {} if kind == "convnext" else {"dynamic_img_size": True}
    wanted = by_timm(timm.create_model(f"local-dir:{trunk(kind)}", True, **options), IMAGE, BOXES)
    torch.testing.assert_close(
        base_features(trunk(kind), IMAGE, BOXES), wanted, atol=1e-4, rtol=1e-4
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["vit_small_patch14_dinov2.lvd142m", "convnext_tiny.fb_in22k_ft_in1k"]
)
def test_the_real_trunks_on_a_photograph(name):
    image = Image.open(shared("data/coco-full-size/images/000000001818.jpg"))
    options = {"dynamic_img_size": True} if "vit" in name else {}
    wanted = by_timm(timm.create_model(f"hf-hub:timm/{name}", True, **options), image, 2 * BOXES)
    found = base_features(f"timm/{name}", image, 2 * BOXES)
    assert ((found - wanted).norm(dim=1) / wanted.norm(dim=1)).max() < 1e-4


@pytest.mark.parametrize("kind", TRUNKS)
def test_padding_never_reaches_the_trunk(kind, trunk):
    backbone = TimmTrunk(str(trunk(kind)))
    images = [
        torch.randn(3, *size)
        for size in backbone.stride * np.array([(2, 3), (3, 2), (2, 3), (3, 3)])
    ]
    together = backbone(ImageList.from_tensors(images).tensor)["trunk"]
    for image, found in zip(images, together, strict=True):
        (alone,) = backbone(image[None])["trunk"]
        torch.testing.assert_close(
            found[:, : alone.shape[1], : alone.shape[2]], alone, atol=1e-5, rtol=1e-4
        )


def test_a_trunk_is_tuned_from_the_given_block_up(train_frozen, trunk, scenes, tmp_path):
    command(*train_frozen(tmp_path / "run", MODEL__TIMM__TUNE_FROM=1))
    learned = {
        k.removeprefix("backbone.model."): v for k, v in final(tmp_path / "run").state.items()
    }
    before = timm.create_model(f"local-dir:{trunk('vit')}", True, num_classes=0).state_dict()
    assert learned.keys() & before.keys() == {
        k for k in before if k.startswith(("blocks.1", "norm."))
    }
    assert not torch.equal(learned["blocks.1.mlp.fc1.weight"], before["blocks.1.mlp.fc1.weight"])
    loaded = FeatureExtractor.from_checkpoint(
        tmp_path / "run/model_final.pth", "fp32"
    ).model.backbone
    torch.testing.assert_close(
        loaded.model.state_dict(), before | {k: learned[k] for k in before if k in learned}
    )
    assert "past the last block" in refusal(
        *train_frozen(tmp_path / "other", MODEL__TIMM__TUNE_FROM=2)
    )


def test_heads_name_their_trunk_and_refuse_another(train_frozen, trunk, tmp_path, monkeypatch):
    folder = shutil.copytree(trunk("vit"), tmp_path / "mine")
    command(*train_frozen(tmp_path / "run", MODEL__TIMM__NAME=folder))
    command("export", weights=tmp_path / "run/model_final.pth", output=tmp_path / "export")
    assert all(key.startswith("roi_heads.") for key in final(tmp_path / "run").state)
    wanted = FeatureExtractor.from_checkpoint(tmp_path / "run/model_final.pth")(IMAGE, BOXES)

    shutil.move(folder, tmp_path / "models/mine")
    with pytest.raises(InputError, match="DIR/mine, and set VC_RCNN_MODELS"):
        FeatureExtractor.from_checkpoint(tmp_path / "export")
    monkeypatch.setenv("VC_RCNN_MODELS", str(tmp_path / "models"))
    np.testing.assert_array_equal(
        FeatureExtractor.from_checkpoint(tmp_path / "export")(IMAGE, BOXES), wanted
    )
    shutil.copy(trunk("vit", seed=1) / "model.safetensors", tmp_path / "models/mine")
    with pytest.raises(InputError, match="not the trunk that these heads were trained on"):
        FeatureExtractor.from_checkpoint(tmp_path / "export")


def test_offline_the_error_says_what_to_download(train_frozen, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    message = refusal(*train_frozen(tmp_path, MODEL__TIMM__NAME="resnet18.a1_in1k"))
    assert "model.safetensors from https://huggingface.co/timm/resnet18.a1_in1k" in message


def test_features_are_never_negative_or_all_zero_and_the_heads_are_small(trunk):
    cfg = load_config("vc_dinov2_S.yaml", words({"MODEL.TIMM.NAME": trunk("vit", width=384)}))
    override(cfg, family_of(cfg).settings(cfg))
    model = build_model(cfg)
    shipped = [one for key, one in model.state_dict().items() if "rebuilding" not in key]
    assert sum(one.nbytes for one in shipped) < 5.9e6
    model.roi_heads.box_head.fc2.bias.data.fill_(-1e3)
    features = FeatureExtractor(model, cfg)(IMAGE, BOXES)
    assert features.dtype == np.float32 and features.shape == (3, 1024)
    assert features.min() >= 0 and features.sum(1).min() > 0


@pytest.mark.skipif(not weight_levels(), reason="needs oneDNN's int8 kernels")
def test_a_vit_in_int8_stays_close(train_frozen, job, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    command(*train_frozen(tmp_path / "run", SOLVER__MAX_ITER=1))
    rows = []
    for precision in ("fp32", "int8"):
        command(*job, weights=tmp_path / "run", output=tmp_path / precision, precision=precision)
        rows.append(np.concatenate(list(contents(tmp_path / precision).values())))
    assert 1e-4 < np.linalg.norm(rows[1] - rows[0]) / np.linalg.norm(rows[0]) < 0.05
