"""CHAIR, against counts made by hand."""

import json

import pytest

from vc_rcnn_d2 import InputError, open_store
from vc_rcnn_d2.downstream.hallucination import Chair

REFERENCES = {"1": ["A man with his lunch."], "2": ["Two puppies"]}


@pytest.fixture
def objects(tmp_path):
    """A hot dog; a dog; and a picture that only supplies the other classes."""
    ids = [[58], [18], [1, 7, 22, 49, 88, 23]]
    lines = [json.dumps({"image_id": at, "category_ids": own}) for at, own in enumerate(ids, 1)]
    (tmp_path / "labels.jsonl").write_text("\n".join(lines))
    return open_store(tmp_path / "labels.jsonl")


def test_phrases_plurals_and_other_names(objects):
    caption = (
        "Women, a baby elephant, hot-dogs and two teddy bears by the train tracks, with knives"
    )
    assert list(Chair(objects, REFERENCES).named(caption)) == [
        "person",
        "elephant",
        "hot dog",
        "teddy bear",
        "knife",
    ]


def test_the_scores(objects):
    said = [
        {"image_id": 1, "caption": "a boy and a dog with a bear"},
        {"image_id": 2, "caption": "a dog"},
    ]
    wanted = {"CHAIRs": 50, "CHAIRi": 50, "object recall": 200 / 3, "words": 5}
    assert Chair(objects, REFERENCES)(said) == pytest.approx(wanted)


def test_a_users_own_words(objects, tmp_path):
    (tmp_path / "words.txt").write_bytes("\ufeffDog , Hound,\r\n\r\n".encode())
    chair = Chair(objects, REFERENCES, tmp_path / "words.txt")
    assert list(chair.named("hounds, a puppy and a train")) == ["dog", "train"]
    (tmp_path / "words.txt").write_text("dog;hound")
    with pytest.raises(InputError, match="words.txt starts with a class and a comma"):
        Chair(objects, REFERENCES, tmp_path / "words.txt")
