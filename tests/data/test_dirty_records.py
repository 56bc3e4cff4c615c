"""Training leaves a bad record out and lists it; extraction fails its image."""

import json
import shutil
import unicodedata

import pytest
from conftest import command, edited, final, refusal
from PIL import Image

from vc_rcnn_d2 import InputError, open_store
from vc_rcnn_d2.data.datasets import load_dataset
from vc_rcnn_d2.data.matching import ImageFolders
from vc_rcnn_d2.stores.keys import PICTURE_SUFFIXES

CAUSES = {
    "1": "annotation 901 has bbox [], not",
    "2": "annotation 902 has bbox [1, 2, 3, 4, 0.9], not [x, y, width, height]; 0.9 may be a score",
    "3": "is wholly outside",
    "4": "is not finite",
    "7": "gone.png is not in the image folders",
    "8": "another shape",
    "9": "truncated",
    "10": "listed twice, as 10.png and as 11.png",
    "77": 'not among the "images"',
}
ONLY_IN_TRAINING = {"5": "annotation 905 is a mere point", "6": "category 99"}


def spoil(content):
    boxes = [
        [],
        [1, 2, 3, 4, 0.9],
        [500, 5, 9, 9],
        [1, float("nan"), 3, 4],
        [0, 0, 0, 0],
        [1, 1, 9, 9],
    ]
    for key, box in [*enumerate(boxes, 1), (77, [1, 1, 9, 9])]:
        own = {"id": 900 + key, "image_id": key, "category_id": 99 if key == 6 else 1, "bbox": box}
        content["annotations"].append(own)
    images = content["images"]
    images[7]["file_name"], images[8]["height"] = "gone.png", 500
    images += images[10] | {"file_name": "11.png"}, images[12]


@pytest.fixture
def dirty(job, tmp_path):
    picture = tmp_path / "in/images/9.png"
    picture.write_bytes(picture.read_bytes()[:-300])
    return edited(job[-1], job[-1], spoil)


def test_training_lists_what_it_leaves_out(dirty, scenes, train, tmp_path, capsys):
    command(*train(tmp_path / "run", annotations=dirty, images=dirty.parent, SOLVER__MAX_ITER=6))
    listed = {
        one["image"]: one["cause"]
        for one in json.loads((tmp_path / "run/left_out.json").read_text())
    }
    assert listed.keys() == CAUSES.keys() | ONLY_IN_TRAINING.keys()
    assert all(cause in listed[key] for key, cause in (CAUSES | ONLY_IN_TRAINING).items())
    assert "5 of the 25 images as unusable; 6 of the" in capsys.readouterr().err
    clean = [one for one in open_store(scenes).values() if int(one.key) not in range(7, 11)]
    assert sum(final(tmp_path / "run").description.class_counts) == sum(
        len(one.boxes) for one in clean
    )


def test_extraction_fails_the_whole_image_and_inspect_says_so_first(dirty, job, tmp_path, capsys):
    refusal(*job, output=tmp_path / "out")
    failures = json.loads((tmp_path / "out/.vc-rcnn/failures.json").read_text())
    assert failures.keys() == CAUSES.keys() and all(CAUSES[key] in failures[key] for key in CAUSES)
    command("inspect", dirty, images=dirty.parent, draw=tmp_path / "a.png")
    printed = capsys.readouterr().out
    assert "11 problem(s)" in printed and all(cause in printed for cause in CAUSES.values())


def test_exclusions_come_before_any_check(dirty, train, tmp_path):
    (tmp_path / "skip.txt").write_text("\n".join([*CAUSES, *ONLY_IN_TRAINING]))
    flags = "--exclude-images", tmp_path / "skip.txt"
    command(
        *train(tmp_path / "run", *flags, annotations=dirty, images=dirty.parent, SOLVER__MAX_ITER=1)
    )
    assert not (tmp_path / "run/left_out.json").exists()


def each_annotation(change):
    return lambda content: list(map(change, content["annotations"]))


def test_a_file_that_must_be_misread_is_refused(scenes, train, tmp_path):
    for change, cause in [
        (each_annotation(lambda one: one["bbox"].append(0.9)), "0.9 may be a score"),
        (each_annotation(lambda one: one.update(iscrowd=1)), "--keep-crowds"),
        (
            lambda content: [one.update(file_name="x.png") for one in content["images"][11:]],
            "misread",
        ),
        (lambda content: content["annotations"].clear(), "has no boxes"),
        (lambda content: content["categories"][0].update(name=None), "has no name"),
    ]:
        assert cause in refusal(
            *train(tmp_path / "run", annotations=edited(scenes, tmp_path / "a.json", change))
        )
    assert not (tmp_path / "run").exists()
    (tmp_path / "a.json").write_bytes('{"categories": [{"name": "行人"}]}'.encode("gbk"))
    assert "Save it as UTF-8" in refusal(*train(tmp_path / "run", annotations=tmp_path / "a.json"))


def test_crowds_are_counted_and_can_be_kept(scenes, train, tmp_path, capsys):
    crowded = edited(
        scenes,
        tmp_path / "a.json",
        each_annotation(lambda one: one.update(iscrowd=int(one["id"] > 9))),
    )
    total = len(json.loads(scenes.read_text())["annotations"])
    command(
        *train(tmp_path / "few", annotations=crowded, SOLVER__MAX_ITER=1, MODEL__VC__CONTEXT="none")
    )
    single = sum(final(tmp_path / "few").description.class_counts)
    assert (
        f"{total - single} of the {total} boxes as crowds" in capsys.readouterr().err
        and single < 11
    )
    command(*train(tmp_path / "all", "--keep-crowds", annotations=crowded, SOLVER__MAX_ITER=1))
    assert sum(final(tmp_path / "all").description.class_counts) == total


def backwards(one):
    x, y, w, h = one["bbox"]
    one["bbox"] = [x + w, y + h, -w, -h]


def polygons(one):
    x, y, w, h = one.pop("bbox")
    one["segmentation"] = [
        [x, y, x + w, y, x + 1, y + 1],
        [x + 1, y + h, x + 2, y + 1, x + 1, y + 1],
    ]


@pytest.mark.parametrize("change", [backwards, polygons])
def test_other_ways_to_draw_the_same_rectangle(change, scenes, tmp_path):
    other = edited(scenes, tmp_path / "a.json", each_annotation(change))
    assert len({load_dataset(one, [scenes.parent]).fingerprint() for one in (scenes, other)}) == 1


@pytest.mark.parametrize(
    ("name", "found"),
    [
        ("%C3%A9cran%201.jpg", "train/écran 1.jpg"),
        (unicodedata.normalize("NFD", "écran 1.jpg"), "train/écran 1.jpg"),
        ("https://example.org/bucket/a.jpg?signature=x/y.z", "train/a.jpg"),
        ("/data/local-files/?d=upload%2Fa.jpg", "train/a.jpg"),
        ("D:\\Photos\\new\\a.jpg", "train/a.jpg"),
        ("100%25.jpg", "train/100%25.jpg"),
        ("c.tga", "train/c.tga"),
        ("c", "train/c.tga"),
        ("/elsewhere/b.jpg", "several images"),
        ("/elsewhere/val/a.jpg", "train/a.jpg, which may be another"),
        ("val/a.jpg", "train/a.jpg, which may be another"),
    ],
)
def test_names_as_tools_write_them(name, found, tmp_path):
    for file in (
        "écran 1.jpg",
        "a.jpg",
        "100%25.jpg",
        "100%.jpg",
        "c.tga",
        "b.jpg",
        "../more/b.jpg",
    ):
        (tmp_path / "train" / file).resolve().parent.mkdir(exist_ok=True)
        (tmp_path / "train" / file).touch()
    if (tmp_path / found).exists():
        assert ImageFolders([tmp_path]).match({"1": name}, "x") == {"1": str(tmp_path / found)}
    else:
        with pytest.raises(InputError, match=found):
            ImageFolders([tmp_path]).match({"1": name}, "x")


def test_every_suffix_that_pillow_decodes_is_found():
    no_pixels = {"BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF"}  # Stubs, and a program
    known = Image.registered_extensions()
    assert {one for one in known if known[one] in Image.OPEN.keys() - no_pixels} <= PICTURE_SUFFIXES


def test_the_ablation_bears_them_too(dirty, held_out, train_frozen, tmp_path, capsys):
    shutil.copytree(held_out.with_name("images"), dirty.with_name("images"), dirs_exist_ok=True)
    line = train_frozen(tmp_path, annotations=dirty, images=dirty.parent, SOLVER__MAX_ITER=2)
    values = [
        word
        for pair in zip(line[7::2], line[8::2], strict=True)
        if pair[0] not in ("SEED", "OUTPUT_DIR")
        for word in pair
    ]
    flags = "--val-boxes", held_out, "--val-images", dirty.parent, "--seeds", 0, "--variants", "det"
    command("ablate", *line[1:7], *flags, "--max-classes", 4, "--output", tmp_path / "out", *values)
    assert "+Det" in capsys.readouterr().out
    assert not open_store(tmp_path / "out/det-seed0/features").keys() & CAUSES.keys()
