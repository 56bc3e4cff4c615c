"""Finding a record's picture, and reading its boxes in the right convention."""

import json

import numpy as np
import pytest
from conftest import assert_same, command, contents, edited, final, refusal, shared

from vc_rcnn_d2 import InputError
from vc_rcnn_d2.data.matching import ImageFolders
from vc_rcnn_d2.data.scenes import write_scenes
from vc_rcnn_d2.stores import open_store


def matched(tmp_path, files, names, folders=("",)):
    for name in files:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    found = ImageFolders([tmp_path / folder for folder in folders]).match(names, "source")
    return {key: path.removeprefix(f"{tmp_path}/") for key, path in found.items()}


def test_ids_find_images_as_users_name_them(tmp_path):
    files = {"9": "a/COCO_train2014_000000000009.jpg", "10": "b/10.JPG", "my cat": "b/My Cat.png"}
    assert matched(tmp_path, files.values(), dict.fromkeys(files), ["a", "b", "b"]) == files


def test_a_name_comes_before_an_id(tmp_path):
    names = {"1": "JPEGImages\\2.jpg", "2": "1.jpg", "3": "gone.jpg"}
    names |= {"4": "COCO_val2014_000000000004.jpg", "5": "five.jpg"}
    found = matched(tmp_path, ["1.jpg", "2.jpg", "3.jpg", "000000000004.jpg", "five.png"], names)
    assert found == {"1": "2.jpg", "2": "1.jpg", "4": "000000000004.jpg", "5": "five.png"}


@pytest.mark.parametrize("folder", ["", "b"])
def test_an_image_is_not_taken_from_another_subfolder(tmp_path, folder):
    names = {"x": "a/1.jpg", "y": "b/1.jpg"}
    assert matched(tmp_path, ["b/1.jpg"], names, [folder]) == {"y": "b/1.jpg"}


@pytest.mark.parametrize(("key", "cause"), [("9", "several images"), ("8", "No record")])
def test_two_matches_or_none_at_all_are_errors(tmp_path, key, cause):
    with pytest.raises(InputError, match=cause):
        matched(tmp_path, ["a/9.jpg", "b/000000000009.jpg"], {key: None})


@pytest.mark.parametrize(
    ("name", "files", "folder"),
    [
        ("4f2a-IMG_7.jpg", ["IMG_3.jpg"], ""),
        ("cat.jpg", ["3.jpg"], ""),
        ("train_3.jpg", ["val_3.jpg"], ""),
        ("3.jpg", ["IMG_3.jpg"], ""),
        ("3.jpg", ["masks/3.png"], ""),
        ("train/3.jpg", ["val/3.jpg", "train/9.jpg"], "val"),
        ("train/3.jpg", ["val/3.jpg", "train/9.jpg"], ""),
        ("train/images/3.jpg", ["val/images/3.jpg", "train/images/9.jpg"], "val/images"),
    ],
)
def test_nothing_is_matched_against_what_a_name_says(name, files, folder, tmp_path):
    with pytest.raises(InputError, match="No record"):
        matched(tmp_path, files, {"3": name}, [folder])


@pytest.mark.parametrize("companion", ["masks/{}.png", "masks/{}.jpg", "{}.png"])
def test_a_missing_picture_does_not_take_its_mask(companion, tmp_path):
    files = "1.jpg", companion.format(1), companion.format(2)
    assert matched(tmp_path, files, {"1": "1.jpg", "2": "2.jpg"}) == {"1": "1.jpg"}


def test_each_training_file_has_its_own_folder(train, scenes, tmp_path):
    day2 = write_scenes(tmp_path / "day2", 5, seed=2)

    def same_names(content):
        for number, image in enumerate(content["images"]):
            (tmp_path / "day2/images" / image["file_name"]).rename(
                tmp_path / f"day2/images/{number}.png"
            )
            image["file_name"] = f"{number}.png"

    second = (
        "--train-json",
        edited(day2, day2, same_names),
        "--train-images",
        tmp_path / "day2/images",
    )
    command(*train(tmp_path / "run", *second, SOLVER__MAX_ITER=1))
    boxes = sum(len(json.loads(one.read_text())["annotations"]) for one in (scenes, day2))
    assert sum(final(tmp_path / "run").description.class_counts) == boxes
    (tmp_path / "day2/images/3.png").unlink()
    command(*train(tmp_path / "other", *second, SOLVER__MAX_ITER=1))
    assert "3.png is not in the image folder" in (tmp_path / "other/left_out.json").read_text()


WRITINGS = {
    "xyxy": lambda x, y, w, h: [x, y, x + w, y + h],
    "yxyx": lambda x, y, w, h: [y, x, y + h, x + w],
}


def written_as(convention, **more):
    def change(content):
        for one in content["annotations"]:
            one |= {"bbox": WRITINGS[convention](*one["bbox"]), **more}

    return change


def test_bbox_mode_is_honoured(scenes, tmp_path):
    corners = open_store(edited(scenes, tmp_path / "0.json", written_as("xyxy", bbox_mode=0)))
    for key in corners.names:
        np.testing.assert_array_equal(corners.read(key).boxes, open_store(scenes).read(key).boxes)
    with pytest.raises(InputError, match="bbox_mode 4"):
        open_store(edited(scenes, tmp_path / "4.json", written_as("xyxy", bbox_mode=4))).read("0")


@pytest.mark.parametrize("convention", WRITINGS)
def test_a_file_in_another_convention_is_refused_until_it_is_named(
    convention, job, train, tmp_path
):
    command(*job, output=tmp_path / "right")
    edited(job[-1], job[-1], written_as(convention))
    assert f"--box-format {convention}" in refusal(*job, output=tmp_path / "out")
    assert f"--box-format {convention}" in refusal(*train(tmp_path / "run", annotations=job[-1]))
    command(*job, output=tmp_path / "out", box_format=convention)
    assert_same(contents(tmp_path / "out"), contents(tmp_path / "right"))
    assert "differs" in refusal(*job, output=tmp_path / "out", box_format="xywh")


def test_widths_in_a_folder_of_corners_are_refused_too(job, scenes, tmp_path):
    (tmp_path / "boxes").mkdir()
    for key in (source := open_store(scenes)).names:
        start, end = np.hsplit(source.read(key).boxes, 2)
        np.save(tmp_path / "boxes" / key, np.hstack([start, end - start]))
    assert "--box-format xywh" in refusal(*job[:-1], tmp_path / "boxes", output=tmp_path / "out")


@pytest.mark.parametrize(
    "name",
    [
        "coco-mini/instances_train.json",
        "coco-full-size/instances.json",
        "bottom-up",
        "exports/labelme/annotations.json",
        "exports/lvis/lvis_val_100.json",
        "exports/roboflow/_annotations.coco.json",
    ],
)
def test_real_files_pass_as_they_are_and_not_when_misread(name):
    conventions = pytest.importorskip("vc_rcnn_d2.stores.conventions")
    source = open_store(shared(f"data/{name}"))
    conventions.check_box_format(source)
    wrong = source.read_as("xywh" if name == "bottom-up" else "xyxy")
    boxes, frames = conventions._sample(wrong, None)
    assert conventions._misfits(boxes, frames) > 0.4 * len(boxes)
