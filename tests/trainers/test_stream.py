from collections import Counter
from itertools import islice, pairwise

import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from seqloom.models.settings.streams import BatchSettings, StreamSpec, TextField
from seqloom.shards.reader import Rows
from seqloom.trainers import stream as stream_module
from seqloom.trainers.collate import collate
from seqloom.trainers.stream import Cursor, Stream, permute
from support import ToyVocab


def make(rows, *, long_rows="keep", max_tokens=4, seed=0, segment=13, packed=False, **batch):
    table = pa.table({"text@v": pa.array(rows, pa.large_list(pa.uint16()))})
    spec = StreamSpec(
        corpus="c",
        fields={"target": TextField(("text",), "v")},
        batch=BatchSettings(**batch or {"examples": 4}),
        max_tokens=max_tokens,
        long_rows=long_rows,
        packed=packed,
    )
    return Stream(spec, Rows(table.to_batches(segment)), seed)


def framed(stream):
    found = []
    for examples in stream.epoch():
        target = collate(stream, examples, {"v": ToyVocab}, torch.device("cpu"))["target"]
        for ids, length in zip(target.framed_BT.tolist(), target.lengths_B.tolist(), strict=True):
            assert not any(ids[length + 1 :])
            found.append(ids[: length + 1])
    return sorted(found)


@pytest.fixture
def small_windows(monkeypatch):
    monkeypatch.setattr(stream_module, "WINDOW_ROWS", 50)


@given(st.integers(1, 3000), st.integers(0, 99))
def test_permute_is_a_permutation(size, seed):
    assert sorted(permute(np.arange(size), size, seed)) == list(range(size))


@pytest.mark.parametrize("batch", [{"examples": 8}, {"tokens": 40}])
def test_every_epoch_has_every_row_once_in_a_new_order(small_windows, batch):
    rows = [[4] * (n % 11) for n in range(333)]
    stream = make(rows, **batch)
    census, orders = stream.census(), []
    for epoch in range(3):
        batches = list(stream.epoch(epoch))
        orders.append(np.concatenate([examples.rows_B for examples in batches]).tolist())
        assert sorted(orders[-1]) == list(range(333))
        assert (len(batches), sum(examples.tokens for examples in batches)) == (census.batches, census.tokens)
        assert all(len(e) * e.lengths_BF.max() <= batch.get("tokens", 8 * 11) for e in batches)
    assert orders[0] != orders[1] != orders[2]
    assert "tokens" in batch or census.batches == 42
    assert orders[0] != np.concatenate([e.rows_B for e in make(rows, seed=1, **batch).epoch()]).tolist()


def test_a_cursor_continues_the_stream_from_any_point(small_windows):
    rows = [[4] * (n % 7) for n in range(120)]
    whole = list(islice(make(rows).follow(Cursor()), 70))
    for (_, cursor), (expected, _) in pairwise(whole):
        assert next(make(rows).follow(cursor))[0].rows_B.tolist() == expected.rows_B.tolist()
    assert whole[-1][1].epoch == 2


@pytest.mark.parametrize("size", [4_000, 400_000])
def test_a_corpus_sorted_by_label_gives_mixed_batches(size):
    stream = make([[4] * (1 + n % 5) for n in range(size)], examples=64, segment=size // 7)
    for examples in islice(stream.epoch(), 50):
        labels = Counter(examples.rows_B * 4 // size)
        assert len(labels) == 4
        assert max(labels.values()) < 34


def test_batches_are_grouped_by_length():
    lengths = np.random.default_rng(0).integers(1, 40, 5000)
    batches = list(make([[4] * n for n in lengths], examples=32).epoch())
    assert sum(len(e) * e.lengths_BF.max() for e in batches) < 1.02 * sum(e.tokens for e in batches)


def test_long_rows_still_fill_a_batch_to_its_least_size():
    assert [len(e) for e in make([[4] * 50] * 12, tokens=60, min_examples=4).epoch()] == [4, 4, 4]


LONG = [[4, 5, 6, 7], [8, 9, 10, 11, 4, 5, 6, 7, 8, 9], []]


def test_long_rows_are_dropped_and_counted():
    stream = make(LONG, long_rows="drop")
    assert framed(stream) == [[2, 3], [2, 4, 5, 6, 7, 3]]
    assert (stream.census().kept, stream.census().dropped) == (2, {"too_long": 1})


def test_long_rows_are_cut_and_counted():
    stream = make(LONG, long_rows="cut")
    assert framed(stream) == [[2, 3], [2, 4, 5, 6, 7, 3], [2, 8, 9, 10, 11, 3]]
    assert (stream.census().kept, stream.census().cut, stream.census().tokens_cut) == (3, 1, 6)


def test_split_rows_predict_every_token_once():
    stream = make(LONG, long_rows="split")
    assert framed(stream) == [[2, 3], [2, 4, 5, 6, 7, 3], [2, 8, 9, 10, 11, 4], [4, 5, 6, 7, 8, 9], [9, 3]]
    assert (stream.census().kept, stream.census().examples, stream.census().tokens) == (3, 5, 17)


@given(st.lists(st.integers(0, 12), min_size=1, max_size=200), st.integers(5, 40))
def test_packed_batches_hold_every_token_and_an_even_number_of_them(lengths, tokens):
    rows = [[4 + n % 8] * length for n, length in enumerate(lengths)]
    packed = make(rows, long_rows="split", packed=True, tokens=tokens)
    assert framed(packed) == framed(make(rows, long_rows="split"))
    for epoch in range(2):
        sizes = sorted(examples.tokens for examples in packed.epoch(epoch))
        assert len(sizes) == packed.census().batches
        assert all(abs(size - tokens) <= 4 for size in sizes[1:])
