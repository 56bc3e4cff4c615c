"""The captioning and VQA models, on a generated task that needs the right region.

Each image has a few objects of different shapes and colours. One is marked: the caption names it.
A question asks the colour of a named shape. The mean of the regions can tell neither.
"""

import json
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from conftest import command, refusal
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from vc_rcnn_d2 import InputError
from vc_rcnn_d2.downstream import loop
from vc_rcnn_d2.downstream.decoding import beam_search, decode
from vc_rcnn_d2.downstream.presets import PRESETS
from vc_rcnn_d2.downstream.regions import RegionReader
from vc_rcnn_d2.downstream.settings import SETTINGS
from vc_rcnn_d2.downstream.vqa import Answering, read_questions
from vc_rcnn_d2.downstream.vqa_accuracy import accuracy, normalise
from vc_rcnn_d2.kernels.precision import computing_in
from vc_rcnn_d2.stores import open_store

pytest.importorskip("pycocoevalcap", reason='needs the "downstream" extra')
from vc_rcnn_d2.downstream import caption_scores
from vc_rcnn_d2.downstream.captioning import Captioning, read_captions

SHAPES, COLOURS = ["cube", "ball", "cone", "ring"], ["red", "blue", "green", "white"]
MODELS, CAPTIONERS = list(PRESETS["small"]), ["updown-captioner", "aoanet", "aoanet-dagger"]
TINY = {
    "width": 32,
    "word_width": 16,
    "attention_width": 32,
    "epochs": 12,
    "rate": 0.01,
    "dropout": 0.0,
    "cider_epochs": 0,
}


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("world"), np.random.default_rng(0)
    (folder / "obj").mkdir()
    karpathy = []
    for split, keys in {"train": range(400), "test": range(400, 460)}.items():
        questions, answers = [], []
        for key in keys:
            count = random.integers(3, 5)
            shapes, colours = random.permutation(4)[:count], random.permutation(4)[:count]
            rows = np.hstack([np.eye(4)[shapes], np.eye(4)[colours], np.eye(count, 1)])
            boxes = [[4 * place, 2, 4 * place + 8, 20] for place in range(count)]
            np.savez(folder / f"obj/{key}.npz", x=random.permutation(rows), bbox=boxes)
            caption = {"raw": f"A {COLOURS[colours[0]]} {SHAPES[shapes[0]]} is marked."}
            karpathy.append({"cocoid": key, "split": split, "sentences": [caption]})
            for shape, colour in zip(shapes, colours, strict=True):
                ids = {"image_id": key, "question_id": 10 * key + int(shape)}
                questions.append(ids | {"question": f"What colour is the {SHAPES[shape]}?"})
                given = [{"answer": one} for one in [COLOURS[colour]] * 8 + ["dark"] * 2]
                answers.append(ids | {"answers": given, "answer_type": "other"})
        (folder / f"questions_{split}.json").write_text(json.dumps({"questions": questions}))
        (folder / f"answers_{split}.json").write_text(json.dumps({"annotations": answers}))
    (folder / "karpathy.json").write_text(json.dumps({"images": karpathy}))
    Image.new("RGB", (32, 24)).save(folder / "400.png")
    return folder


def set_up(world, name, **changes):
    preset = replace(PRESETS["small"][name], **TINY | changes)
    splits = "train", "test"
    if name in CAPTIONERS:
        texts = [read_captions([world / "karpathy.json"], [split]) for split in splits]
    else:
        texts = [read_questions(list(world.glob(f"*_{split}.json"))) for split in splits]
    task = (Captioning if name in CAPTIONERS else Answering)(*texts, preset)
    stores = {"obj": open_store(world / "obj")}
    return task, *(RegionReader(SETTINGS["obj"], stores, list(split)) for split in texts)


@pytest.mark.parametrize("name", MODELS)
def test_a_gpu_trains_and_answers_as_the_cpu_does(name, gpu, world, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "has_native_bfloat16", lambda device: False)
    monkeypatch.setattr(F, "dropout", lambda x, *_, **__: x)  # Each device draws its own numbers.
    task, training, test = set_up(world, name, epochs=1, images_per_batch=100, cider_epochs=0)
    outcomes = []
    for device in ("cpu", "cuda"):
        monkeypatch.setattr(loop, "default_device", lambda device=device: device)
        with gpu(), computing_in(torch.float32, torch.device(device)):  # cuDNN's LSTM would round.
            model = loop.fit(task, name, training, 0, tmp_path / f"{device}.pth")
            assert next(model.parameters()).device.type == device
            results = loop.predict(task, model, test)
            outcomes.append(
                (torch.cat([one.detach().flatten() for one in model.parameters()]).cpu(), results)
            )
    (weights, results), (gpu_weights, gpu_results) = outcomes
    assert torch.dist(weights, gpu_weights) < 1e-3 * weights.norm()
    assert np.mean([one == other for one, other in zip(results, gpu_results, strict=True)]) > 0.9


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.slow
def test_each_model_finds_the_right_region(name, world, tmp_path):
    task, training, test = set_up(
        world, name, **({"rate": 0.003, "layers": 1, "epochs": 20} if name == "mcan" else {})
    )
    results = loop.predict(task, loop.fit(task, name, training, 0, tmp_path / "model.pth"), test)
    if name in CAPTIONERS:
        right = [
            f"{one['caption']}." == task.test[str(one["image_id"])][0].lower() for one in results
        ]
        assert np.mean(right) > 0.9
    else:
        assert (
            task.score(results).keys() == {"accuracy", "other"}
            and task.score(results)["other"] > 90
        )


@pytest.mark.parametrize("name", MODELS)
def test_padding_and_region_order_change_nothing(name, world):
    task, reader, _ = set_up(world, name)
    torch.manual_seed(0)
    model = task.build_model(name, reader.width).eval()
    _, features, real = reader(["0", "1", "2"])
    owners = torch.tensor([0, 1, 1, 2])
    words = torch.tensor([[3, 4, 5], [2, 3, 0], [4, 0, 0], [5, 2, 3]])
    order = torch.randperm(features.shape[1] + 3)
    padded = torch.cat([features, 9 * torch.randn(3, 3, reader.width)], 1)[:, order]
    mask = torch.cat([real, torch.zeros(3, 3, dtype=torch.bool)], 1)[:, order]
    wanted = model(features, real, owners, words)[0]
    found = model(padded, mask, owners, torch.nn.functional.pad(words, (0, 2)))[0]
    torch.testing.assert_close(found[:, :3] if name in CAPTIONERS else found, wanted)


@pytest.mark.parametrize("name", CAPTIONERS)
@pytest.mark.slow
def test_a_beam_of_one_is_greedy_and_a_wide_one_finds_the_best(name, world, tmp_path):
    task, reader, _ = set_up(world, name, epochs=1)
    model = loop.fit(task, name, reader, 0, tmp_path / "model.pth").cpu().requires_grad_(False)
    _, features, real = reader(list(map(str, range(16))))
    greedy = decode(model, features, real)
    torch.testing.assert_close(beam_search(model, features, real, 1), greedy)
    best = beam_search(model, features, real, 40)[1]
    sampled = decode(model, features, real, samples=50)[1].view(16, 50).amax(1)
    assert (best >= torch.maximum(greedy[1], sampled) - 1e-4).all()


@pytest.mark.parametrize("name", CAPTIONERS[:2])
@pytest.mark.slow
def test_cider_steps_raise_the_reward_of_a_fixed_batch(name, world, tmp_path):
    task, reader, _ = set_up(world, name, epochs=2)
    model = loop.fit(task, name, reader, 0, tmp_path / "model.pth").cpu()
    regions = reader(list(map(str, range(24))))

    def reward():
        words, _ = decode(model, regions.features, regions.real, samples=40)
        return task.reward(np.repeat(regions.keys, 40), task.vocabulary.decode(words)).mean()

    before, optimizer = reward(), torch.optim.Adam(model.parameters(), 0.003)
    for _ in range(15):
        optimizer.zero_grad()
        task.self_critical(model, regions).backward()
        optimizer.step()
    assert reward() > 1.1 * before


def test_the_reward_is_the_toolkits_cider_with_the_corpus_frequencies():
    references = {
        str(n): [f"a {c} {s} here", f"one {s}"] for n, (c, s) in enumerate(product(COLOURS, SHAPES))
    }
    said = {key: f"a red {SHAPES[int(key) % 4]}" for key in references}
    ended = (
        {k: [f"{text} <end>" for text in v] for k, v in references.items()},
        {k: [f"{v} <end>"] for k, v in said.items()},
    )
    wanted = caption_scores.Cider().compute_score(*ended)[1]
    found = caption_scores.CiderReward(references)(["5", "0"], [said["5"], said["0"]])
    np.testing.assert_allclose(found, wanted[[5, 0]])


@given(st.lists(st.sampled_from(["yes", "no", "2"]), min_size=10, max_size=10))
def test_accuracy_is_the_mean_over_subsets_of_nine(given):
    subsets = [given[:left_out] + given[left_out + 1 :] for left_out in range(10)]
    assert accuracy("yes", given) == pytest.approx(
        np.mean([min(1, one.count("yes") / 3) for one in subsets])
    )


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("Two dogs.", "2 dogs"),
        ("the T-shirt", "t shirt"),
        ("1,000", "1000"),
        ("dont know", "don't know"),
        ("none", "0"),
    ],
)
def test_answers_are_normalised_as_in_the_challenge(one, other):
    assert normalise(one) == normalise(other) != normalise("2.5") == "2.5"


@pytest.mark.slow
def test_an_interrupted_training_ends_with_the_same_weights(world, tmp_path, monkeypatch):
    task, reader, _ = set_up(
        world, "updown-captioner", epochs=2, cider_epochs=1, dropout=0.2, images_per_batch=100
    )
    wanted = loop.fit(task, "updown-captioner", reader, 0, tmp_path / "calm.pth").state_dict()
    schedule = loop._warm_up_and_decay
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(
            loop, "_warm_up_and_decay", lambda progress: schedule(progress) / (progress < 0.7)
        )
        loop.fit(task, "updown-captioner", reader, 0, tmp_path / "cut.pth")
    found = loop.fit(task, "updown-captioner", reader, 0, tmp_path / "cut.pth").state_dict()
    torch.testing.assert_close(found, wanted)


def test_a_damaged_text_is_named(tmp_path):
    entries = [
        {"image_id": 1, "question_id": 1, "caption": text, "question": text} for text in ("a", None)
    ]
    (tmp_path / "captions.json").write_text(json.dumps({"annotations": entries}))
    (tmp_path / "questions.json").write_text(json.dumps({"questions": entries}))
    with pytest.raises(InputError, match="annotation number 2.*its text is None"):
        read_captions([tmp_path / "captions.json"], ["train"])
    with pytest.raises(InputError, match="question number 2.*its text is None"):
        read_questions([tmp_path / "questions.json"])


def test_the_shuffled_control_has_the_same_width_and_another_images_rows(world):
    store, keys = open_store(world / "obj"), list(map(str, range(50)))
    reader = RegionReader(SETTINGS["shuffled-vc"], {"obj": store, "vc": store}, keys)
    _, features, real = reader(keys)
    assert features.shape[2] == 18
    for key, rows, mask in zip(keys, features, real, strict=True):
        np.testing.assert_array_equal(rows[mask, :9], store.read(key).features)
        assert not torch.equal(rows[mask, :9], rows[mask, 9:])


@pytest.mark.parametrize("name", ["aoanet", "updown-vqa"])
@pytest.mark.slow
def test_the_command_prints_the_table_and_writes_server_results(
    name, world, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr(caption_scores, "has_java", lambda: False)  # METEOR takes long to start.
    texts = [
        [world / "karpathy.json"] if name == "aoanet" else world.glob(f"*_{one}.json")
        for one in ("train", "test")
    ]
    arguments = (
        *("downstream", name, "--obj", world / "obj", "--vc", world / "obj", "--preset", "small"),
        *("--train", *texts[0], "--test", *texts[1], "--output", tmp_path, "--images", world),
        *("--settings", "obj", "vc", "blind", "--seeds", 0, 1),
        *("--set", "epochs=1", "width=16", "cider_epochs=0"),
    )
    command(*arguments)
    printed = capsys.readouterr().out
    assert all(part in printed for part in ("| +VC ", "| No image ", "±", "does not record"))
    results = json.loads((tmp_path / name / "vc-seed1/results.json").read_text())
    assert results[0].keys() == (
        {"image_id", "caption"} if name == "aoanet" else {"question_id", "answer"}
    )
    assert (tmp_path / name / "attention-1.png").exists()
    assert "other settings" in refusal(*arguments, "epochs=2")
    assert "multiple of heads" in refusal(*arguments, "heads=3")
    assert "distinct" in refusal(*arguments, "--seeds", 0, 0)


def answering(world, output, obj, *more):
    texts = (sorted(world.glob(f"*_{one}.json")) for one in ("train", "test"))
    return (
        *("downstream", "updown-vqa", "--obj", obj, "--preset", "small", "--output", output),
        *("--train", *next(texts), "--test", *next(texts), "--seeds", 0),
        *("--set", "epochs=1", "width=16", *(more or ("--settings", "obj"))),
    )


def rewritten(world, folder, change):
    folder.mkdir()
    for path in (world / "obj").iterdir():
        np.savez(folder / path.name, **change(int(path.stem), dict(np.load(path))))
    return folder


@pytest.mark.slow
def test_shifting_or_scaling_a_store_changes_the_models_input_only_by_rounding(
    world, tmp_path, monkeypatch
):
    factors, shifts = np.random.default_rng(0).uniform(0.01, 30, (2, 9))
    moved = rewritten(
        world, tmp_path / "moved", lambda _, a: a | {"x": (a["x"] + shifts) * factors}
    )
    seen, ask = [], Answering._ask

    def spy(task, model, regions, source):
        seen[-1][source is task.training].append(regions.features[regions.real])
        return ask(task, model, regions, source)

    monkeypatch.setattr(Answering, "_ask", spy)
    for store in (world / "obj", moved):
        seen.append(([], []))
        command(*answering(world, tmp_path / f"out-{store.name}", store))
    torch.testing.assert_close(*seen, atol=1e-4, rtol=0)
    training = torch.cat(seen[0][True])
    torch.testing.assert_close(training.mean(0), torch.zeros(9), atol=1e-5, rtol=0)
    torch.testing.assert_close(training.std(0, correction=0), torch.ones(9))


@pytest.mark.parametrize("changed", [399, 459])
@pytest.mark.slow
def test_scores_are_not_resumed_once_any_feature_has_changed(changed, world, tmp_path):
    command(*answering(world, tmp_path / "out", world / "obj"))
    other = rewritten(world, tmp_path / "obj", lambda key, a: a | {"x": a["x"] + (key == changed)})
    assert "other settings or data" in refusal(*answering(world, tmp_path / "out", other))


def test_stores_of_other_boxes_are_not_compared(world, tmp_path):
    other = rewritten(world, tmp_path / "vc", lambda _, a: a | {"bbox": a["bbox"][::-1]})
    more = "--vc", other, "--settings", "obj", "only-vc"
    assert "Box 0 differs" in refusal(*answering(world, tmp_path / "out", world / "obj", *more))


def test_evaluating_on_training_images_is_refused(world, tmp_path):
    more = "--settings", "obj", "--test", *world.glob("*_train.json")
    assert "400 of the 460" in refusal(*answering(world, tmp_path, world / "obj", *more))
