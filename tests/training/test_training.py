"""`vc-rcnn train`: resuming, several processes, divergence and the schedule."""

import json
import os
import runpy
import shutil
import signal
import socket

import numpy as np
import pytest
import torch
from conftest import (
    ROOT,
    command,
    edited,
    final,
    needs_gpu,
    only_images,
    refusal,
    torchrun,
)
from interruptions import REFUSED, interrupt, start

from vc_rcnn_d2 import FeatureExtractor, InputError
from vc_rcnn_d2.config import load_config
from vc_rcnn_d2.data.datasets import load_dataset
from vc_rcnn_d2.training import VCTrainer, plan_run


@pytest.mark.slow
def test_a_run_killed_ten_times_ends_with_the_same_bits(train, tmp_path):
    settings = {
        "SOLVER__MAX_ITER": 44,
        "SOLVER__STEPS": [30],
        "SOLVER__CHECKPOINT_PERIOD": 2,
        "SOLVER__PRECISION": "auto",
        "DATALOADER__NUM_WORKERS": 2,
    }
    command(*train(tmp_path / "calm", **settings))
    arguments, random = train(tmp_path / "run", "--resume", **settings), np.random.default_rng(0)

    def steps_saved():
        return max((path.name for path in tmp_path.glob("run/model_0*.pth")), default="")

    for _ in range(10):
        before = steps_saved()
        code = interrupt(
            start(*arguments), lambda before=before: steps_saved() > before, random.uniform(0, 0.04)
        )
        assert code == -signal.SIGKILL
    command(*arguments)
    torch.testing.assert_close(
        final(tmp_path / "run").state, final(tmp_path / "calm").state, rtol=0, atol=0
    )
    assert len(list(tmp_path.glob("run/*.pth"))) <= 4 and not list(
        tmp_path.glob("run/.*.unfinished")
    )


def test_a_picture_that_goes_missing_costs_no_steps(train, scenes, tmp_path, monkeypatch):
    images = shutil.copytree(scenes.with_name("images"), tmp_path / "images")
    command(*train(tmp_path / "calm", images=images))
    step = VCTrainer.run_step

    def losing_the_disk(trainer):
        if trainer.iter == 4:
            images.rename(tmp_path / "away")
        step(trainer)

    arguments = train(tmp_path / "run", "--resume", images=images)
    with monkeypatch.context() as patch:
        patch.setattr(VCTrainer, "run_step", losing_the_disk)
        message = refusal(*arguments)
    assert str(images) in message and "--resume" in message
    assert (tmp_path / "run/model_0000003.pth").exists()
    (tmp_path / "away").rename(images)
    command(*arguments)
    torch.testing.assert_close(
        final(tmp_path / "run").state, final(tmp_path / "calm").state, rtol=0, atol=0
    )


@pytest.mark.slow
def test_sigterm_saves_and_a_drawn_seed_is_resumed(train, tmp_path):
    settings = {
        "SOLVER__MAX_ITER": 40,
        "DATALOADER__NUM_WORKERS": 1,
        "MODEL__VC__CONTEXT": "correlation",
        "SOLVER__OPTIMIZER": "adamw",
    }
    arguments = train(tmp_path / "run", "--resume", SEED=-1, **settings)
    metrics = tmp_path / "run/metrics.json"
    code = interrupt(
        start(*arguments), lambda: metrics.exists() and metrics.stat().st_size, 0, signal.SIGTERM
    )
    assert code == 128 + signal.SIGTERM and len(list(tmp_path.glob("run/model_0*.pth"))) == 1
    command(*arguments)
    seed = final(tmp_path / "run").training_state["identity"]["SEED"]
    command(*train(tmp_path / "calm", SEED=seed, **settings))
    torch.testing.assert_close(
        final(tmp_path / "run").state, final(tmp_path / "calm").state, rtol=0, atol=0
    )


@pytest.mark.parametrize("launcher", ["flags", "machines", "torchrun"])
@pytest.mark.slow
def test_two_processes_match_one(launcher, train, scenes, held_out, tmp_path):
    """Many steps here give a rank no pairs or no boxes, and one rank has no validation image."""

    def thin_out(content):
        content["annotations"] = [one for one in content["annotations"] if one["image_id"] % 3]

    first_image = edited(held_out, tmp_path / "val.json", only_images([1_000_000]))
    flags = "--val-json", first_image, "--val-images", held_out.with_name("images")
    settings = {
        "annotations": edited(scenes, tmp_path / "train.json", thin_out),
        "SOLVER__IMS_PER_BATCH": 2,
        "DATALOADER__FILTER_EMPTY_ANNOTATIONS": False,
    }
    command(*train(tmp_path / "one", *flags, **settings))
    if launcher == "flags":
        command(*train(tmp_path / "two", *flags, "--num-gpus", 2, **settings))
    elif launcher == "machines":
        with socket.create_server(("127.0.0.1", 0)) as free:
            flags += "--num-machines", 2, "--dist-url", f"tcp://127.0.0.1:{free.getsockname()[1]}"
        machines = [
            start(*train(tmp_path / "two", *flags, "--machine-rank", rank, **settings))
            for rank in (0, 1)
        ]
        assert [interrupt(one, lambda: False, 0) for one in machines] == [0, 0]
    else:
        torchrun(2, "train_net.py", *train(tmp_path / "two", *flags, **settings)[1:])
    torch.testing.assert_close(
        final(tmp_path / "two").state, final(tmp_path / "one").state, rtol=1e-5, atol=1e-5
    )
    one, two = (
        json.loads((tmp_path / name / "results.json").read_text()) for name in ("one", "two")
    )
    assert two["context"] == pytest.approx(one["context"], abs=1e-4) and two["self"] == one["self"]


@needs_gpu
def test_a_gpu_trains_as_the_cpu_does_also_through_nccl(train, validation, tmp_path):
    command(*train(tmp_path / "cpu"))
    arguments = train(tmp_path / "gpu", *validation, MODEL__DEVICE="cuda", TEST__SAMPLE_PERIOD=3)
    torchrun(1, "train_net.py", *arguments[1:])
    torch.testing.assert_close(
        final(tmp_path / "gpu").state, final(tmp_path / "cpu").state, rtol=1e-2, atol=1e-3
    )


@pytest.mark.parametrize("flags", [(), ("--resume",)])
def test_a_file_is_refused_as_the_output(train, tmp_path, flags):
    (file := tmp_path / "run").write_text("mine")
    assert f"{file} is a file" in refusal(*train(file, *flags))
    assert file.read_text() == "mine"


def test_a_directory_with_a_run_is_not_overwritten_or_resumed_otherwise(train, tmp_path):
    command(*train(tmp_path))
    assert "already holds a run" in refusal(*train(tmp_path))
    assert "IMS_PER_BATCH was 4" in refusal(*train(tmp_path, "--resume", SOLVER__IMS_PER_BATCH=2))
    command(*train(tmp_path, "--resume", SOLVER__MAX_ITER=9))
    assert final(tmp_path).training_state["steps_done"] == 9


def test_moments_stay_with_their_weights_when_a_resume_regroups_the_rates(train, tmp_path):
    command(*train(tmp_path, SOLVER__MAX_ITER=3))
    command(*train(tmp_path, "--resume", SOLVER__TRUNK_LR_FACTOR=0.5))
    weights = final(tmp_path)
    moments = weights.training_state["optimizer"]
    assert "roi_heads.box_head.fc1.weight" in moments
    assert all(
        own["momentum_buffer"].shape == weights.state[key].shape for key, own in moments.items()
    )


def test_a_cosine_run_shorter_than_its_warm_up_still_learns(train, tmp_path):
    command(
        *train(
            tmp_path,
            SOLVER__LR_SCHEDULER_NAME="WarmupCosineLR",
            SOLVER__WARMUP_ITERS=100,
            SOLVER__WARMUP_FACTOR=0.001,
        )
    )
    assert final(tmp_path).state["roi_heads.self_predictor.bias"].abs().max() > 1e-4


def test_divergence_names_the_images_and_leaves_a_sound_checkpoint(train, tmp_path, capsys):
    command(*train(tmp_path, SOLVER__MAX_ITER=4))
    message = refusal(*train(tmp_path, "--resume", SOLVER__BASE_LR=1e12, SOLVER__MAX_ITER=20))
    assert "learning rate" in message and ".png" in message
    assert "Traceback" not in "".join(capsys.readouterr())
    command(*train(tmp_path, "--resume"))
    assert all(tensor.isfinite().all() for tensor in final(tmp_path).state.values())


def test_the_batch_size_alone_scales_the_schedule_once(tmp_path):
    def solver(config, *options):
        cfg = load_config(config, options)
        return cfg, (cfg.SOLVER.BASE_LR, cfg.SOLVER.MAX_ITER, tuple(cfg.SOLVER.STEPS))

    cfg, scaled = solver("vc_R_101_FPN.yaml", "SOLVER.IMS_PER_BATCH", "2")
    assert scaled == (0.000125, 960_000, (640_000, 800_000))
    (tmp_path / "dumped.yaml").write_text(cfg.dump())
    assert (
        solver(tmp_path / "dumped.yaml")[1]
        == solver(tmp_path / "dumped.yaml", "SOLVER.IMS_PER_BATCH", "2")[1]
        == scaled
    )

    own_rate = 0.0005, *scaled[1:]
    assert (
        solver("vc_R_101_FPN.yaml", "SOLVER.BASE_LR", "0.0005", "SOLVER.IMS_PER_BATCH", "2")[1]
        == own_rate
    )
    shutil.copytree(ROOT / "configs", tmp_path / "configs")
    (tmp_path / "mine.yaml").write_text(
        "_BASE_: configs/vc_R_101_FPN.yaml\nSOLVER: {IMS_PER_BATCH: 2, BASE_LR: 0.0005}"
    )
    assert solver(tmp_path / "mine.yaml")[1] == own_rate


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
def test_moments_saved_in_a_gpus_layout_resume_alike(optimizer, train, tmp_path):
    command(*train(tmp_path / "cpu", SOLVER__MAX_ITER=4, SOLVER__OPTIMIZER=optimizer))
    path = shutil.copytree(tmp_path / "cpu", tmp_path / "gpu") / "model_final.pth"
    content = torch.load(path)
    for own in content["training"]["optimizer"].values():
        own |= {k: v.to(memory_format=torch.channels_last) for k, v in own.items() if v.dim() == 4}
    torch.save(content, path)
    for name in ("cpu", "gpu"):
        command(*train(tmp_path / name, "--resume", SOLVER__OPTIMIZER=optimizer))
    torch.testing.assert_close(
        final(tmp_path / "gpu").state, final(tmp_path / "cpu").state, rtol=0, atol=0
    )


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_a_gpu_that_was_asked_for_is_not_replaced_by_the_cpu(train, checkpoint, tmp_path):
    assert "The device is cuda" in refusal(*train(tmp_path, MODEL__DEVICE="cuda"))
    with pytest.raises(InputError, match="The device is cuda:1"):
        FeatureExtractor.from_checkpoint(checkpoint, device="cuda:1")


@pytest.mark.parametrize(
    ("driver", "named", "wanted"),
    [
        (False, "", ".env"),
        (True, "", ".env-cuda"),
        (False, "cuda", ".env-cuda"),
        (True, "cpu", ".env"),
    ],
)
def test_the_environment_follows_the_machine_unless_named(driver, named, wanted, monkeypatch):
    monkeypatch.setattr("ctypes.CDLL", lambda name: driver or open(ROOT / name))  # noqa: SIM115
    monkeypatch.setenv("VC_RCNN_BUILD", named)
    assert runpy.run_path(ROOT / "run")["ENV"].name == wanted


def test_other_scores_never_become_a_runs_own(train, validation, tmp_path):
    command(*train(tmp_path / "run", *validation))
    command(*train(tmp_path / "other", SEED=5))
    own = (tmp_path / "run/results.json").read_text()
    again = "train", "--config-file", tmp_path / "run/config.yaml", "--eval-only", *validation
    command(*again, "MODEL.WEIGHTS", tmp_path / "other/model_final.pth")
    assert (tmp_path / "run/results.json").read_text() == own
    (theirs,) = tmp_path.glob("run/evaluations/*/results.json")
    assert theirs.read_text() != own
    command(*train(tmp_path / "run", "--resume", SOLVER__MAX_ITER=9))
    assert not (tmp_path / "run/results.json").exists()


@pytest.mark.slow
def test_a_large_batch_needs_few_open_files(train, tmp_path):
    arguments = train(
        tmp_path,
        SOLVER__IMS_PER_BATCH=128,
        DATALOADER__NUM_WORKERS=4,
        SOLVER__MAX_ITER=3,
        INPUT__MIN_SIZE_TRAIN=[32],
    )
    assert interrupt(start(*arguments, open_files=256), lambda: True, 60) == 0


@pytest.mark.slow
def test_a_loader_that_cannot_deliver_ends_the_run_with_no_workers_left(train, tmp_path):
    """Shared memory counts against the limit on a file's size."""
    process = start(*train(tmp_path, DATALOADER__NUM_WORKERS=2), file_size_limit=40_000)
    assert interrupt(process, lambda: True, 60) == REFUSED
    with pytest.raises(ProcessLookupError):
        os.killpg(process.pid, 0)


def test_a_runs_config_is_resolved_once_and_frozen(scenes):
    given = load_config("vc_R_18_FPN_scenes.yaml", ["SEED", "-1"])
    before = given.dump()
    run = plan_run(given, load_dataset(scenes, [scenes.parent]))
    assert run.cfg.is_frozen() and run.cfg.SEED >= 0 and run.cfg.MODEL.ROI_HEADS.NUM_CLASSES == 6
    assert given.dump() == before


def test_the_trunk_and_the_attention_have_their_own_rates(scenes):
    cfg = load_config("vc_R_18_FPN_scenes.yaml", ["SOLVER.TRUNK_LR_FACTOR", "0.5"])
    run = plan_run(cfg, load_dataset(scenes, [scenes.parent]))
    model = run.build_model()
    groups = VCTrainer.build_optimizer(run.cfg, model).param_groups
    rates = {one: group["lr"] / cfg.SOLVER.BASE_LR for group in groups for one in group["params"]}
    heads = model.roi_heads
    layers = (
        model.backbone.bottom_up.stem.conv1,
        heads.context_predictor.intervention.query,
        heads.box_head.fc1,
    )
    assert [rates[layer.weight] for layer in layers] == pytest.approx([0.5, 0.03, 1])
