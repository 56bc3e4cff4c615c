"""No flag is dropped or ignored, and no failure is blamed on the wrong thing."""

import errno

import pytest
from conftest import command, contents, final, refusal

from vc_rcnn_d2 import InputError, cli
from vc_rcnn_d2.common.errors import reading

SAMPLES = {"--shard": ("0/2", "1/2")}


def declared(name):
    return cli.parser_of(name)


def two_values(action):
    one, other = list(action.choices or SAMPLES.get((action.option_strings or [""])[0], "78"))[:2]
    count = action.nargs if isinstance(action.nargs, int) else 1
    return [one] * count, [other] * count


def flags_with_values():
    for name in cli.COMMANDS:
        for action in declared(name)._actions:
            if action.option_strings and action.nargs != 0 and action.dest != "imports":
                yield name, action.option_strings[-1]


@pytest.mark.parametrize(("name", "flag"), list(flags_with_values()))
def test_a_repeated_flag_keeps_both_values_or_is_refused(name, flag, capsys):
    parser, line = declared(name), [name]
    action = parser._option_string_actions[flag]
    needed = [one for one in parser._actions if one.required and one.nargs != "*"]
    groups = [one for one in parser._mutually_exclusive_groups if action not in one._group_actions]
    needed += [group._group_actions[0] for group in groups if group.required]
    for other in sorted(needed, key=lambda one: bool(one.option_strings)):
        line += [] if other is action else [*other.option_strings[:1], *two_values(other)[0]]
    first, second = ([flag, *values] for values in two_values(action))
    alone = [getattr(cli.parse([*line, *one]), action.dest) for one in (first, second)]
    try:
        both = getattr(cli.parse([*line, *first, *second]), action.dest)
    except SystemExit:
        assert f"{flag} is given twice" in capsys.readouterr().err
    else:
        assert isinstance(both, list) and both == alone[0] + alone[1]


@pytest.mark.parametrize(
    "idle",
    [
        {"config_file": "imagenet_R_50.yaml"},
        {"num_boxes": 36},
        {"score_threshold": 0.2},
        {"detector_config": "detector.yaml"},
    ],
    ids=str,
)
def test_a_flag_that_would_change_nothing_is_refused(idle, job, tmp_path):
    assert "would be ignored" in refusal(*job, output=tmp_path / "out", **idle)


def test_every_exclusion_list_counts(train, tmp_path):
    for key in "12":
        (tmp_path / f"{key}.txt").write_text(key)
    lists = "--exclude-images", tmp_path / "1.txt", "--exclude-images", tmp_path / "2.txt"
    command(*train(tmp_path / "run", *lists, SOLVER__MAX_ITER=1))
    assert {*map(str, range(24))} - {*final(tmp_path / "run").description.trained_on} == {"1", "2"}
    command("report", tmp_path / "run")


def test_the_outputs_suffix_gives_the_format_or_is_refused(job, tmp_path):
    command(*job, output=tmp_path / "out.TSV")
    assert (tmp_path / "out.TSV").is_file() and len(contents(tmp_path / "out.TSV")) == 24
    for name in ("out.hdf5", "out.h5", "out.npz"):
        assert "Give --format" in refusal(*job, output=tmp_path / name)
        assert "Give --format" in refusal("convert", tmp_path / "out.TSV", output=tmp_path / name)
        assert not (tmp_path / name).exists()


@pytest.mark.parametrize(
    "error",
    [
        MemoryError(),
        OSError(errno.EMFILE, "Too many open files"),
        RuntimeError("DefaultCPUAllocator: can't allocate memory"),
        AttributeError("a bug"),
        TypeError("a bug"),
        NameError("a bug"),
        AssertionError(),
    ],
    ids=repr,
)
def test_a_bug_or_an_exhausted_machine_is_not_blamed_on_the_file(error):
    with pytest.raises(type(error)), reading("boxes.json", "Repair it."):
        raise error


def test_damage_is_blamed_on_the_file():
    with pytest.raises(InputError, match=r"boxes.json.*\(no 'images'\). Repair"):  # noqa: SIM117
        with reading("boxes.json", "Repair it."):
            raise KeyError("images")
