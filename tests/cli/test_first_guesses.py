"""What a new user types first."""

import os
import pty
import shlex
import signal
import subprocess
import sys

import pytest
from conftest import assert_same, command, contents, python, refusal

import vc_rcnn_d2
from vc_rcnn_d2 import InputError, cli
from vc_rcnn_d2.analysis.ablation import VARIANTS
from vc_rcnn_d2.common.choices import FLOATING, RECIPES, VARIANT_NAMES
from vc_rcnn_d2.config import load_config
from vc_rcnn_d2.data.datasets import load_dataset
from vc_rcnn_d2.kernels.precision import DTYPES
from vc_rcnn_d2.training import plan_run


def said(line, capsys):
    with pytest.raises(SystemExit):
        cli.main(line.split())
    return "".join(capsys.readouterr())


def test_the_version_the_environment_and_the_recipes(capsys):
    assert said("--version", capsys) == f"vc-rcnn {vc_rcnn_d2.__version__}\n"
    assert "extract" in said("", capsys)
    command("env")
    facts = {line[:20].strip(): line[20:] for line in capsys.readouterr().out.splitlines()}
    assert facts["precision"] in DTYPES and facts["detectron2"][0].isdigit() and "int8" in facts
    command("recipes")
    printed = capsys.readouterr().out
    assert all(f"{path.name}\n    " in printed for path in RECIPES.glob("vc*.yaml"))


@pytest.mark.parametrize("name", cli.COMMANDS)
def test_help_has_the_defaults_and_an_example_that_parses(name, capsys):
    text = " ".join(said(f"{name} --help", capsys).split())
    assert cli.parse(shlex.split(text.rpartition("example: vc-rcnn ")[2])).command == name
    for action in cli.parser_of(name)._actions:
        assert action.help or not action.option_strings
        if isinstance(action.default, str | float) and action.dest != "help":
            assert f"(default: {action.default})".replace(" ", "") in text.replace(" ", "")


def test_help_lists_the_choices_that_exist():
    assert list(VARIANTS) == VARIANT_NAMES and tuple(DTYPES) == FLOATING


@pytest.mark.slow
def test_help_imports_no_torch():
    script = "import sys; from vc_rcnn_d2 import cli\n"
    script += "for name in cli.COMMANDS: cli.parser_of(name).format_help()\n"
    assert (
        python("-c", script + "print({'torch', 'matplotlib', 'pyarrow'} & {*sys.modules})")
        == "set()\n"
    )


@pytest.mark.parametrize(
    "words",
    [
        "--seeds 0 1 SOLVER.BASE_LR 0 SEED 3",
        "SOLVER.BASE_LR=0 --seeds 0 1 SEED=3",
        "--seeds 0 1 -- SOLVER.BASE_LR=0 SEED 3",
    ],
)
def test_config_values_in_any_form_and_place(words):
    line = "ablate --config-file vc_dinov2_S --output A.B --train-boxes a b --val-boxes c"
    arguments = cli.parse(f"{line} {words}".split())
    cfg = load_config(arguments.config_file, arguments.opts)
    assert (arguments.seeds, cfg.SOLVER.BASE_LR, cfg.SEED) == ([0, 1], 0.0, 3)
    assert str(arguments.output) == "A.B" and len(arguments.train_json) == 2


def test_a_positional_value_after_a_list():
    arguments = cli.parse(["verify", "--boxes", "a", "b", "store", "--pair-by", "id"])
    assert str(arguments.store) == "store" and list(map(str, arguments.boxes)) == ["a", "b"]
    assert len(cli.parse(["verify", "store", "--boxes", "a", "b"]).boxes) == 2


@pytest.mark.parametrize(
    ("line", "answer"),
    [
        ("extrct", "extract"),
        ("extract --image-dir a --ouput b", "--images"),
        ("extract --images a --output b --format parqet", "parquet"),
        ("train --config-file vc_dinov2_s.yml", "vc_dinov2_S.yaml"),
        ("train --config-file vc_dinov2_S.yaml SOLVER.BASELR 1", "SOLVER.BASE_LR"),
        ("train --config-file vc_dinov2_S.yaml epochs=3", "SOLVER.EPOCHS"),
    ],
)
def test_a_slip_is_answered_with_the_nearest(line, answer, capsys):
    with pytest.raises(SystemExit) as stop:
        cli.main(line.split())
    assert f"Did you mean {answer}?" in f"{stop.value.code}{capsys.readouterr().err}"


@pytest.mark.parametrize("name", ["mine.yaml", "vc_dinov2_B.yaml"])
def test_a_users_yaml_on_a_shipped_recipe(name, tmp_path):
    path = tmp_path / name
    path.write_text(
        "_BASE_: vc_dinov2_B.yaml\nSOLVER: {WEIGHT_DECAY: 0, BASE_LR: 1e-3}\nOUTPUT_DIR: 2027"
    )
    cfg = load_config(path, ["MODEL.VC.NCC.ENABLED", "true"])
    assert (cfg.SOLVER.WEIGHT_DECAY, cfg.SOLVER.BASE_LR, cfg.OUTPUT_DIR) == (0.0, 0.001, "2027")
    assert "base" in cfg.MODEL.TIMM.NAME and cfg.SOLVER.EPOCHS == 10 and cfg.MODEL.VC.NCC.ENABLED
    path.write_text("SOLVER: {EPOCH: 3}")
    with pytest.raises(InputError, match=f"{name} sets SOLVER.EPOCH.*mean SOLVER.EPOCHS"):
        load_config(path)


def test_a_small_data_set_gets_enough_steps_unless_the_user_says_otherwise(train_frozen, scenes):
    line = train_frozen("unused")
    dataset, values = (
        load_dataset(scenes, [scenes.parent]),
        ["MODEL.TIMM.NAME", line[line.index("MODEL.TIMM.NAME") + 1]],
    )
    for more, steps in {(): 300, ("SOLVER.EPOCHS", "4"): 3, ("SOLVER.MAX_ITER", "7"): 7}.items():
        cfg = load_config("vc_dinov2_S.yaml", [*values, *more])
        assert steps == plan_run(cfg, dataset).cfg.SOLVER.MAX_ITER


def test_a_runs_folder_is_its_weights_and_the_next_command_works(train, job, tmp_path, capsys):
    command(*train(run := tmp_path / "my run", SOLVER__MAX_ITER=2, SOLVER__CHECKPOINT_PERIOD=1))
    command(*shlex.split(capsys.readouterr().out.rpartition("Next: vc-rcnn ")[2]))
    assert (run / "report.html").exists()
    for name, weights in {"a": run, "b": run / "model_final.pth"}.items():
        command(*job, weights=weights, output=tmp_path / name)
    assert_same(contents(tmp_path / "a"), contents(tmp_path / "b"))
    (run / "model_final.pth").unlink()
    assert "unfinished" in refusal(*job, weights=run, output=tmp_path / "c")


def test_commands_that_write_nothing_name_a_next_one_too(job, checkpoint, tmp_path, capsys):
    def last_line(*arguments, stream="out"):
        command(*arguments)
        return getattr(capsys.readouterr(), stream).splitlines()[-1]

    def understood(line):
        return cli.parse(shlex.split(line.removeprefix("Next: vc-rcnn ")))

    store, photo = tmp_path / "my store", next(job[-3].iterdir())
    assert last_line(*job, "--output", store) == last_line("verify", store, "--boxes", job[-1])
    compared = last_line("compare", store, f"b={store}", "--train-boxes", job[-1])
    assert understood(compared).obj == understood(compared).vc == store
    asked = "predict", photo, "--weights", checkpoint, "--box", 1, 2, 30, 40
    assert understood(last_line(*asked, stream="err")).images == [photo.parent]


@pytest.mark.slow
def test_on_a_terminal_training_shows_a_bar_and_ctrl_c_saves(train, tmp_path):
    ours, theirs = pty.openpty()
    words = map(str, train(tmp_path, SOLVER__MAX_ITER=9999, DATALOADER__NUM_WORKERS=1))
    line, shown = [sys.executable, "-m", "vc_rcnn_d2", *words], ""
    size = os.environ | {"TQDM_NCOLS": "100", "TQDM_NROWS": "24"}
    with subprocess.Popen(
        line, stdout=theirs, stderr=theirs, start_new_session=True, env=size
    ) as process:
        os.close(theirs)
        while "step/s, loss" not in shown and "s/step, loss" not in shown:
            shown += os.read(ours, 4096).decode(errors="replace")
        os.killpg(process.pid, signal.SIGINT)
    with pytest.raises(OSError):  # The end of a terminal's output
        while True:
            shown += os.read(ours, 4096).decode(errors="replace")
    assert process.returncode == 130 and "--resume" in shown and "Traceback" not in shown
    assert len(list(tmp_path.glob("model_0*.pth"))) == 1
