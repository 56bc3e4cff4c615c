"""`open_store`, as people use it in their own training code."""

import pickle
from collections.abc import Mapping

import numpy as np
import pytest
import torch
from conftest import command
from layouts import LAYOUTS, tsv_line
from torch.utils.data import DataLoader

from vc_rcnn_d2 import open_store
from vc_rcnn_d2.stores.writing.shard import KEY_SPACE, Shard

IDS = list(range(84000, 84040))


def rows_of(key):
    return np.full((2, 8), key - 83_000, np.float32)


@pytest.fixture(params=LAYOUTS)
def store(request, tmp_path):
    lines = [tsv_line(key, (64, 48), [[1, 2, 30, 40]] * 2, rows_of(key), ten=True) for key in IDS]
    (tmp_path / "in.tsv").write_text("".join(lines))
    output = tmp_path / LAYOUTS[request.param][0]
    command("convert", tmp_path / "in.tsv", output=output, format=request.param)
    with open_store(output) as store:
        yield store


def test_it_is_a_read_only_mapping_in_which_numbers_and_text_are_one_key(store):
    assert isinstance(store, Mapping) and sorted(map(int, store)) == IDS and len(store) == 40
    for key in (84002, "84002", np.int64(84002), torch.tensor(84002), 84002.0):
        np.testing.assert_array_equal(store[key].features, rows_of(84002))
        assert key in store and store[key].boxes.tolist() == [[1, 2, 30, 40]] * 2
    assert 7 not in store and store.get(7) is None
    with pytest.raises(KeyError):
        store[7]
    with pytest.raises(TypeError):
        store[7] = None


def test_it_survives_pickling_closing_and_forked_workers(store):
    assert store[84000].size == (64, 48)  # Now any file is open.
    loader = DataLoader(
        store,
        None,
        sampler=IDS,
        num_workers=2,
        collate_fn=lambda record: record.features,
        multiprocessing_context="fork",
    )
    np.testing.assert_array_equal(list(loader), list(map(rows_of, IDS)))
    copy = pickle.loads(pickle.dumps(store))
    store.close()
    for one in (copy, store):
        np.testing.assert_array_equal(one[84039].features, rows_of(84039))


def test_going_through_an_unfinished_store_says_so(job, tmp_path):
    command(*job, output=tmp_path / "out", shard="0/2")
    store = open_store(tmp_path / "out")
    with pytest.warns(UserWarning, match="unfinished"):
        assert sorted(map(int, [*store, *store.lacking])) == list(range(24))


@pytest.mark.parametrize("total", [1, 2, 3, 7])
def test_shards_and_their_parts_tile_all_keys(total):
    spans = [
        Shard(number, total).divided(part, 2).span for number in range(total) for part in (0, 1)
    ]
    assert [span.start for span in spans] == [0, *(span.stop for span in spans[:-1])]
    assert spans[-1].stop == KEY_SPACE and spans[1].stop == Shard(0, total).span.stop
