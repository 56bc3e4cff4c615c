"""Each CUDA branch against the CPU's result: on a simulated GPU, and on any real one."""

import json
import re
import shutil
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from conftest import assert_same, command, contents, final
from scipy.spatial import KDTree
from simulated_gpu import simulated_gpu

from vc_rcnn_d2 import FeatureExtractor
from vc_rcnn_d2.data.workers import Loader
from vc_rcnn_d2.extraction.batch import Batching
from vc_rcnn_d2.training.trainer import VCTrainer

CUDA = {"MODEL__DEVICE": "cuda"}


@contextmanager
def no_gpu():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.cuda, "is_available", lambda: False)
        yield


def assert_same_weights(one, other):
    torch.testing.assert_close(final(one).state, final(other).state, rtol=1e-2, atol=1e-3)


def test_the_simulation_keeps_cudas_rules():
    with simulated_gpu() as gpu:
        host, there = torch.ones(2), torch.ones(2, device="cuda")
        for breach in (
            lambda: host + there,
            lambda: (2 * there)[:1].numpy(),
            lambda: host[there > 0],
        ):
            with pytest.raises((RuntimeError, TypeError), match="device"):
                breach()
        late = there.to("cpu", non_blocking=True)
        assert late.isnan().all() and not gpu.waits
        assert there.sum().item() == 2 and late.tolist() == [1, 1] and len(gpu.waits) == 1


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
def test_training_resuming_across_devices_and_the_report(
    optimizer, gpu, train, validation, tmp_path
):
    settings = {
        "SOLVER__OPTIMIZER": optimizer,
        "MODEL__VC__WARMUP_FRACTION": 0.0,
        "SOLVER__BASE_LR": 1e-4,
        "SOLVER__STEPS": [],
    }
    command(*train(tmp_path / "cpu", *validation, SOLVER__MAX_ITER=6, **settings))
    with gpu():
        for steps, where in ((2, {}), (4, CUDA), (5, {}), (6, CUDA)):
            flags = "--resume", *validation
            command(
                *train(
                    tmp_path / "gpu",
                    *flags,
                    SOLVER__MAX_ITER=steps,
                    TEST__SAMPLE_PERIOD=3,
                    **settings,
                    **where,
                )
            )
        command("report", tmp_path / "gpu")
    assert_same_weights(tmp_path / "cpu", tmp_path / "gpu")
    with no_gpu():
        command("report", tmp_path / "gpu", output=tmp_path / "cpu.html")
    one, other = (
        json.loads((tmp_path / name / "results.json").read_text()) for name in ("cpu", "gpu")
    )
    assert other["context"] == pytest.approx(one["context"], abs=1e-2)
    pages = (
        re.sub(r"data:[^\"]*", "", path.read_text())
        for path in (tmp_path / "cpu.html", tmp_path / "gpu/report.html")
    )
    np.testing.assert_allclose(
        *([float(one) for one in re.findall(r"\d+\.?\d*", page)] for page in pages), atol=1
    )


@pytest.mark.parametrize("objective", ["presence", "backdoor"])
def test_pooling_once(objective, gpu, train_frozen, validation, own_cache, tmp_path):
    command(*train_frozen(tmp_path / "cpu", *validation, MODEL__VC__CONTEXT=objective))
    shutil.rmtree(own_cache)
    with gpu():
        command(*train_frozen(tmp_path / "gpu", *validation, MODEL__VC__CONTEXT=objective, **CUDA))
    assert_same_weights(tmp_path / "cpu", tmp_path / "gpu")


@pytest.mark.parametrize("workers", [0, 2])
def test_extraction_with_given_and_detected_boxes(workers, gpu, job, detector, tmp_path):
    finding = "--detector", detector, "--detector-config", detector.with_suffix(".yaml")
    for place, context in {"cpu": no_gpu, "gpu": gpu}.items():
        with context():
            command(*job, output=tmp_path / place / "given", workers=workers)
            command(
                *job[:-2], *finding, output=tmp_path / place / "found", workers=workers, num_boxes=3
            )
            command(
                "detect",
                *job[3:7],
                *finding,
                output=tmp_path / place / "a.json",
                score_threshold=0.1,
            )
    for name in ("given", "found"):
        assert_same(*(contents(tmp_path / place / name) for place in ("cpu", "gpu")))
    files = (json.loads((tmp_path / place / "a.json").read_text()) for place in ("cpu", "gpu"))
    one, other = (
        [[box["image_id"], box["category_id"], *box["bbox"]] for box in file["annotations"]]
        for file in files
    )
    # Boxes whose scores differ only by rounding may change places.
    assert len(one) == len(other) > 0
    assert all(
        KDTree(a).query(b, p=np.inf)[0].max() < 0.05 for a, b in ((one, other), (other, one))
    )


def test_a_hugging_face_detector(gpu, scenes, tmp_path):
    transformers = pytest.importorskip("transformers", reason='needs the "models" extra')
    from vc_rcnn_d2.data.images import load_image
    from vc_rcnn_d2.extraction.detectors import load_detector

    trunk = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8, 8], depths=[1, 1], out_features=["stage2"]
    )
    sizes = {
        f"{part}_{name}": size
        for part in ("encoder", "decoder")
        for name, size in {"layers": 1, "ffn_dim": 16, "attention_heads": 2}.items()
    }
    torch.manual_seed(0)
    config = transformers.DetrConfig(
        backbone_config=trunk, d_model=16, num_queries=5, init_std=0.3, **sizes
    )
    transformers.DetrForObjectDetection(config).save_pretrained(tmp_path)
    transformers.DetrImageProcessor(
        size={"shortest_edge": 64, "longest_edge": 200}
    ).save_pretrained(tmp_path)
    images = [load_image(path) for path in sorted(scenes.with_name("images").iterdir())[:3]]
    images[1] = images[1].rotate(90, expand=True)
    wanted = list(map(load_detector(str(tmp_path), None, torch.device("cpu")), images))
    with gpu():
        detector = load_detector(str(tmp_path), None, torch.device("cuda"))
        shown = detector.show(list(map(detector.prepare, images)), [one.size for one in images])
        assert [one.places for one in shown] == [[0, 2], [1]]
        found = detector.find(shown)
    torch.testing.assert_close(found, wanted, atol=1e-2, rtol=1e-3)


def test_predictions(gpu, checkpoint, scenes):
    def classes(device):
        extractor = FeatureExtractor.from_checkpoint(checkpoint, "fp32", device=device)
        boxes = torch.tensor([[5.0, 5, 60, 40]]).to(device)
        return extractor.predict(scenes.with_name("images") / "0.png", boxes).classes

    with gpu():
        np.testing.assert_allclose(classes("cuda"), classes("cpu"), atol=1e-4)


def test_batches_follow_the_free_memory():
    capacities = []
    for free in (1 << 28, 1 << 33, 80 << 30):
        with simulated_gpu(free_bytes=free):
            capacities.append(Batching.on(torch.device("cuda"), 32).capacity((1088, 800)))
    assert capacities == [1, 8, 16]


def test_a_full_batch_goes_out_before_the_later_sizes_are_read():
    sizes = iter([(10, 10), (20, 20)] * 5 + [(10, 10)] * 2)
    groups = Batching(1, 10_000, max_images=4).groups(sizes)
    assert next(groups) == [0, 2, 4, 6] and sizes.__length_hint__() == 5
    assert list(groups) == [[1, 3, 5, 7], [8, 10], [11], [9]]


def test_the_host_leaves_the_cores_to_a_gpus_workers(gpu):
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        with gpu():
            loader = Loader(abs, [1, 2], num_workers=1, pin_memory=True)
            assert [torch.get_num_threads() for _ in loader] == [1, 1]
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(threads)


@pytest.mark.parametrize("recipe", ["paper's", "frozen", "tuned"])
def test_a_training_step_waits_only_to_log(recipe, train, train_frozen, tmp_path, monkeypatch):
    waits, run_step = {}, VCTrainer.run_step
    with simulated_gpu() as gpu:

        def counted(trainer):
            waits[trainer.iter - 1], gpu.waits = gpu.waits, []  # The hooks' are included.
            run_step(trainer)

        monkeypatch.setattr(VCTrainer, "run_step", counted)
        settings = {
            "SOLVER__MAX_ITER": 23,
            "SOLVER__IMS_PER_BATCH": 2,
            "SOLVER__PRECISION": "auto",
            "MODEL__VC__WARMUP_FRACTION": 0.0,
        } | CUDA
        settings |= {"MODEL__TIMM__TUNE_FROM": 1} if recipe == "tuned" else {}
        command(*(train if recipe == "paper's" else train_frozen)(tmp_path, **settings))
    steady = {step: own for step, own in waits.items() if step > 0 and own}
    assert steady.keys() == {19} and len(steady[19]) == 1, steady


@pytest.mark.parametrize("model", ["resnet", "vit"])
def test_an_extraction_batch_waits_once(model, job, train_frozen, tmp_path, monkeypatch):
    weights = job[2]
    if model == "vit":
        command(*train_frozen(tmp_path / "run", SOLVER__MAX_ITER=1))
        weights = tmp_path / "run"
    monkeypatch.setattr(Batching, "capacity", lambda *_: 4)
    forward, batches = FeatureExtractor.forward, []
    with simulated_gpu() as gpu:

        def counted(extractor, batch):
            if not batches:
                gpu.waits.clear()  # Those of loading the model
            batches.append(batch)
            return forward(extractor, batch)

        monkeypatch.setattr(FeatureExtractor, "forward", counted)
        command(*job, weights=weights, precision="auto", output=tmp_path / "out", workers=0)
    assert len(batches) == len(gpu.waits) == 6, gpu.waits
