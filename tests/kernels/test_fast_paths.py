"""Each fast path against the stock Detectron2 part that it stands in for."""

import re
from unittest.mock import patch

import numpy as np
import pytest
import torch
from conftest import ROOT, narrow_config, needs_gpu, randomised
from detectron2.data import transforms
from detectron2.layers import Conv2d, FrozenBatchNorm2d, ROIAlign
from detectron2.modeling.poolers import ROIPooler
from detectron2.structures import Boxes, Instances
from hypothesis import given
from hypothesis import strategies as st

from vc_rcnn_d2 import FeatureExtractor, InputError
from vc_rcnn_d2.kernels import convolution, int8, matrices, probing, product, separable, winograd
from vc_rcnn_d2.kernels.precision import computing_in
from vc_rcnn_d2.modeling.backbones.resnet import run_trunk

needs_int8 = pytest.mark.skipif(not int8.weight_levels(), reason="needs oneDNN's int8 kernels")
VARIANTS = {
    "bottleneck": {},
    "stride in 3x3": {"MODEL.RESNETS.STRIDE_IN_1X1": False},
    "basic blocks": {
        "MODEL.RESNETS.DEPTH": 18,
        "MODEL.RESNETS.RES2_OUT_CHANNELS": 64,
        "MODEL.RESNETS.STEM_OUT_CHANNELS": 64,
    },
    "groups": {"MODEL.RESNETS.NUM_GROUPS": 2},
    "norm in the FPN": {"MODEL.FPN.NORM": "GN", "MODEL.FPN.OUT_CHANNELS": 32},
    "averaging FPN": {"MODEL.FPN.FUSE_TYPE": "avg"},
}


def fast_and_plain(changes, device):
    changes = changes | {"MODEL.DEVICE": device}
    fast = randomised(narrow_config(changes))
    plain = randomised(
        narrow_config(changes | {"MODEL.BACKBONE.NAME": "build_resnet_fpn_backbone"})
    )
    plain.load_state_dict(fast.state_dict())
    plain.roi_heads.box_pooler = ROIPooler(7, (1 / 4, 1 / 8, 1 / 16, 1 / 32), 0, "ROIAlignV2")
    return fast, plain


def boxes_on_every_level(width, height, random, extra=6):
    corners = np.sort(random.uniform(0, [width, height], (extra, 2, 2)), axis=1).reshape(-1, 4)
    edges = [
        [0, 0, width, height],
        [0, 0, 30, 20],
        [width - 150, height - 140, width, height],
        [0, height - 300, 290, height],
        [width - 2, 5, width, 9],
    ]
    return np.concatenate([edges, corners]).astype(np.float32)


def plain_features(model, cfg, rgb, boxes):
    size = cfg.INPUT.MIN_SIZE_TEST
    resize = transforms.ResizeShortestEdge([size, size], cfg.INPUT.MAX_SIZE_TEST).get_transform(rgb)
    image = torch.tensor(resize.apply_image(rgb[:, :, ::-1].copy())).permute(2, 0, 1)
    proposals = Instances(
        image.shape[1:], proposal_boxes=Boxes(torch.tensor(resize.apply_box(boxes)))
    )
    with torch.no_grad(), computing_in(torch.float32, model.device):
        (result,) = model.eval().inference([{"image": image, "proposals": proposals}], None, False)
    return result.features.cpu()


def relative_error(found, wanted):
    return float(((found - wanted).norm(dim=-1) / wanted.norm(dim=-1)).max())


@given(
    seed=st.integers(0, 1000),
    aligned=st.booleans(),
    ratio=st.sampled_from([0, 1, 2]),
    count=st.sampled_from([0, 1, 9]),
)
def test_separable_pooling_is_roi_align_with_its_gradients(seed, aligned, ratio, count):
    torch.manual_seed(seed)
    maps = torch.randn(2, 5, 13, 17).contiguous(memory_format=torch.channels_last).requires_grad_()
    conv = Conv2d(5, 4, 3, padding=1)
    align = ROIAlign((7, 7), 0.25, ratio, aligned)
    corners = (torch.rand(count, 2, 2) * 100 - 15).sort(1).values  # Some reach beyond the map.
    rois = torch.cat([torch.randint(2, (count, 1)), corners.flatten(1)], dim=1)
    weights = torch.randn(count, 4, 7, 7)

    def value_and_gradients(pooled):
        return pooled, *torch.autograd.grad(
            (pooled * weights).sum(), [maps, conv.weight, conv.bias]
        )

    wanted = value_and_gradients(align(conv(maps), rois))
    for found in (
        separable.pool_then_convolve(maps, conv, rois, align),
        separable.roi_align(conv(maps), rois, align),
    ):
        torch.testing.assert_close(value_and_gradients(found), wanted, atol=2e-4, rtol=1e-4)


@given(height=st.integers(1, 23), width=st.integers(1, 23), relu=st.booleans(), dnn=st.booleans())
def test_winograds_method_is_a_convolution(height, width, relu, dnn):
    torch.manual_seed(height * width)
    x = torch.randn(2, 5, height, width).contiguous(memory_format=torch.channels_last)
    weight, bias = torch.randn(7, 5, 3, 3), torch.randn(7)
    wanted = torch.conv2d(x, weight, bias, padding=1)
    with patch.object(matrices, "mkl_is_slow", lambda: dnn):
        found = winograd.convolve(x, winograd.transformed(weight), bias, relu)
    torch.testing.assert_close(found, wanted.relu() if relu else wanted, atol=2e-4, rtol=1e-4)


@given(
    size=st.tuples(st.integers(3, 12), st.integers(3, 12)),
    kernel=st.sampled_from([(1, 1), (3, 3), (1, 3)]),
    stride=st.sampled_from([(1, 1), (2, 2), (2, 1)]),
    padding=st.sampled_from([(0, 0), (1, 1), (0, 2)]),
    bias=st.booleans(),
)
@torch.no_grad()
def test_the_product_of_a_small_map_is_the_layer(size, kernel, stride, padding, bias):
    torch.manual_seed(sum(size))
    layer = Conv2d(5, 7, kernel, stride, padding, bias=bias, norm=FrozenBatchNorm2d(7))
    for statistic in layer.norm.buffers():
        statistic.uniform_(0.5, 2)
    x = torch.randn(2, 5, *size).contiguous(memory_format=torch.channels_last)
    found = product.convolve(x, layer, *convolution.frozen_norm(layer))
    torch.testing.assert_close(found, layer(x), atol=1e-5, rtol=1e-5)


def test_small_images_keep_no_packed_copy_of_the_large_weights(monkeypatch):
    monkeypatch.setattr(winograd, "pays_here", lambda: True)
    packed, pack = [], convolution._frozen_kernel
    monkeypatch.setattr(convolution, "_frozen_kernel", lambda *a: packed.append(a[0]) or pack(*a))
    changes = {"INPUT.MIN_SIZE_TEST": 224}
    (fast, plain), cfg = fast_and_plain(changes, "cpu"), narrow_config(changes)
    image = np.random.default_rng(0).integers(256, size=(410, 523, 3), dtype=np.uint8)
    boxes = boxes_on_every_level(523, 410, np.random.default_rng(0))
    found = torch.from_numpy(FeatureExtractor(fast, cfg, "fp32", "cpu")(image, boxes))
    assert relative_error(found, plain_features(plain, cfg, image, boxes)) < 1e-4
    trunk = fast.backbone.bottom_up
    assert trunk.stem.conv1 in packed
    assert not {*trunk.res4.modules(), *trunk.res5.modules()} & {*packed}


@needs_int8
def test_a_linear_layer_in_int8_bears_channels_far_from_zero():
    torch.manual_seed(0)
    layer = torch.nn.Linear(48, 20).requires_grad_(False)
    x = torch.randn(3, 50, 48) * torch.logspace(-1, 0.5, 48) + torch.linspace(-30, 30, 48)
    rows = x.flatten(0, 1)
    quick = int8.Int8Linear(layer, int8.weight_levels(), rows.amin(0), rows.amax(0), rows.mean(0))
    wanted = layer(x)
    assert 0 < torch.dist(quick(x), wanted) < 0.03 * (wanted - wanted.mean((0, 1))).norm()


@pytest.mark.parametrize("variant", VARIANTS)
def test_fp32_extraction_is_the_plain_forward_pass(variant, device):
    changes = VARIANTS[variant] | {"INPUT.MIN_SIZE_TEST": 470}
    (fast, plain), cfg = fast_and_plain(changes, device), narrow_config(changes)
    random = np.random.default_rng(0)
    image = random.integers(256, size=(410, 523, 3), dtype=np.uint8)
    extractor = FeatureExtractor(fast, cfg, "fp32", device)
    for extra in (6, 400):  # The second takes the dense route.
        boxes = boxes_on_every_level(523, 410, random, extra)
        found = torch.from_numpy(extractor(image, boxes))
        assert relative_error(found, plain_features(plain, cfg, image, boxes)) < 1e-4


@pytest.mark.parametrize(
    ("precision", "variant"),
    [("fp16", "bottleneck"), *(("bf16", one) for one in ("bottleneck", "basic blocks", "groups"))],
)
def test_half_precision_stays_close(precision, variant, device):
    changes = VARIANTS[variant] | {"INPUT.MIN_SIZE_TEST": 470}
    (fast, plain), cfg = fast_and_plain(changes, device), narrow_config(changes)
    random = np.random.default_rng(0)
    image = random.integers(256, size=(410, 523, 3), dtype=np.uint8)
    boxes = boxes_on_every_level(523, 410, random)
    found = torch.from_numpy(FeatureExtractor(fast, cfg, precision, device)(image, boxes))
    assert torch.cosine_similarity(found, plain_features(plain, cfg, image, boxes)).min() > 0.9995


@pytest.fixture
def on_real_gpu(request):
    return request.node.callspec.params["device"] == "real"


def gradients(model, dtype):
    random = np.random.default_rng(0)
    batch = []
    for height, width, rows in ((480, 500, 11), (470, 480, 1), (460, 470, 0)):
        boxes = Boxes(torch.tensor(boxes_on_every_level(width, height, random)[:rows]))
        classes = torch.tensor(random.integers(6, size=rows))
        batch.append(
            {
                "image": torch.tensor(
                    random.integers(256, size=(3, height, width), dtype=np.uint8)
                ),
                "instances": Instances((height, width), gt_boxes=boxes, gt_classes=classes),
                "proposals": Instances((height, width), proposal_boxes=boxes),
            }
        )
    with computing_in(dtype, model.device):
        loss = sum(model(batch).values())
    with computing_in(torch.float32, model.device):
        loss.backward()
    named = {
        name: one.grad.flatten() for name, one in model.named_parameters() if one.requires_grad
    }
    # The key's bias moves all of a query's scores alike, so its true gradient is zero.
    del named["roi_heads.context_predictor.intervention.key.bias"]
    return loss.detach(), named


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.slow
def test_training_has_the_plain_gradients(variant, device, on_real_gpu):
    freeze = {"MODEL.BACKBONE.FREEZE_AT": 0 if variant == "basic blocks" else 2}
    fast, plain = fast_and_plain(VARIANTS[variant] | freeze, device)
    (loss, found), (plain_loss, wanted) = (gradients(one, torch.float32) for one in (fast, plain))
    torch.testing.assert_close(loss, plain_loss)
    assert found.keys() == wanted.keys()
    # A unit within rounding of zero may fall on the other side of its ReLU.
    # On cuDNN, that puts the plain model itself 1.5e-2 from its float64 gradients.
    worst = max(relative_error(found[name], wanted[name]) for name in wanted)
    assert worst < (4e-2 if on_real_gpu else 5e-3)


def test_bfloat16_gradients_point_the_same_way(device, on_real_gpu):
    fast, plain = fast_and_plain({}, device)
    found, wanted = gradients(fast, torch.bfloat16)[1], gradients(plain, torch.float32)[1]
    least = min(torch.cosine_similarity(found[name], wanted[name], dim=0) for name in wanted)
    assert least > (0.93 if on_real_gpu else 0.95)  # There, plain autocast reaches 0.94.


def test_folded_weights_follow_a_later_load():
    fast, _ = fast_and_plain({}, "cpu")
    other = randomised(narrow_config(), seed=1)
    images = torch.randn(1, 3, 64, 64)
    with torch.no_grad():
        fast.backbone(images)
        fast.load_state_dict(other.state_dict())
        found, wanted = (
            run_trunk(fast.backbone.bottom_up, images, fast.backbone.convolve),
            other.backbone.bottom_up(images),
        )
    torch.testing.assert_close(found, wanted, atol=1e-4, rtol=1e-4)


@needs_int8
@pytest.mark.parametrize("variant", ["bottleneck", "basic blocks"])
def test_int8_is_close_and_says_how_close(variant, scenes):
    cfg = narrow_config(VARIANTS[variant])
    exact, quick = (FeatureExtractor(randomised(cfg), cfg, one, "cpu") for one in ("fp32", "int8"))
    *images, unseen = sorted(scenes.with_name("images").iterdir())
    boxes = [[0, 0, 128, 96], [10, 20, 50, 70], [90, 3, 120, 30]]
    with pytest.raises(InputError, match="calibrat"):
        quick(unseen, boxes)
    calibration = quick.calibrate(images, [boxes] * len(images))
    cosines = torch.cosine_similarity(
        *(torch.from_numpy(one(unseen, boxes)) for one in (exact, quick))
    )
    assert 0.995 < cosines.mean() < 1
    assert quick.agreement[0] == pytest.approx(float(cosines.mean()), abs=0.003)
    with pytest.raises(InputError, match="agrees poorly"):
        quick.use_calibration(calibration | {"agreement": torch.tensor([0.95, 0.9])})


def test_running_out_of_memory_splits_the_batch(checkpoint, scenes, device):
    extractor = FeatureExtractor.from_checkpoint(checkpoint, "fp32", device=device)
    images = sorted(scenes.with_name("images").iterdir())[:8]
    boxes = [[[0, 0, 40 + place, 30]] * place for place in range(8)]
    wanted = extractor.extract_many(images, boxes)

    def too_large(module, inputs):
        if len(inputs[0]) > 2:
            raise torch.OutOfMemoryError

    extractor.model.backbone.register_forward_pre_hook(too_large)
    for found, rows in zip(extractor.extract_many(images, boxes), wanted, strict=True):
        np.testing.assert_allclose(found, rows, atol=1e-4)


@needs_gpu
def test_a_really_full_gpu_splits_the_batch():
    cfg = narrow_config({"INPUT.MIN_SIZE_TEST": 800})
    extractor = FeatureExtractor(randomised(cfg), cfg, "fp32", "cuda")
    images = list(np.random.default_rng(0).integers(256, size=(16, 120, 160, 3), dtype=np.uint8))
    boxes = [[[5, 5, 20, 20], [0, 0, 160, 120]]] * 16
    wanted = np.stack(extractor.extract_many(images, boxes))
    torch.cuda.empty_cache()
    room = torch.cuda.memory_reserved() + 2**28
    failures = torch.cuda.memory_stats()["num_ooms"]
    torch.cuda.set_per_process_memory_fraction(room / torch.cuda.mem_get_info()[1])
    try:
        found = np.stack(extractor.extract_many(images, boxes))
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert torch.cuda.memory_stats()["num_ooms"] > failures
    np.testing.assert_allclose(found, wanted, atol=1e-3)


@pytest.fixture
def fresh_probes():
    probes = convolution.onednn_works, int8._works_in_full, int8._works_halved
    for probe in probes:
        probe.cache_clear()
    yield
    for probe in probes:
        probe.cache_clear()


@pytest.mark.parametrize("fault", ["is not usable", "disagrees"])
def test_a_missing_or_wrong_kernel_gives_way_to_the_plain_layer(fault, fresh_probes, monkeypatch):
    fast, plain = fast_and_plain({}, "cpu")
    images, right = torch.randn(1, 3, 64, 64), convolution._on_onednn
    if fault == "disagrees":
        monkeypatch.setattr(convolution, "_on_onednn", lambda *a, **k: 1.001 * right(*a, **k))
    else:
        monkeypatch.setattr(convolution, "mkldnn", object())
    said = []
    monkeypatch.setattr(probing.logger, "warning", said.append)
    with torch.no_grad():
        found = fast.backbone(images)["p2"].dense()
        torch.testing.assert_close(found, plain.backbone(images)["p2"], atol=1e-4, rtol=1e-4)
    assert len(said) == 1 and f"fused convolution {fault}" in said[0]


def test_without_its_kernel_int8_gives_way_to_floating_point(fresh_probes, checkpoint, monkeypatch):
    monkeypatch.setattr(torch.ops, "onednn", object(), raising=False)
    assert FeatureExtractor.from_checkpoint(checkpoint, "int8", device="cpu").precision != "int8"


def test_the_probes_accept_the_kernels_that_this_machine_has():
    assert convolution.onednn_works(torch.float32) == torch.backends.mkldnn.is_available()
    assert matrices.onednn_works() == torch.backends.mkldnn.is_available()
    if torch.cpu._is_vnni_supported():
        assert int8.weight_levels() == 127
    elif torch.backends.cpu.get_cpu_capability() == "AVX2":
        assert int8.weight_levels() >= 63


def test_only_the_kernels_use_private_operators():
    for path in (ROOT / "vc_rcnn_d2").rglob("*.py"):
        uses = re.findall(r"torch\.(?:ops|_C|cpu\._)", path.read_text())
        assert not uses or path.parent.name == "kernels", path
