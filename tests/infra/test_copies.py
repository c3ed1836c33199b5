"""Remote shards on a machine whose cache is bounded."""

from concurrent.futures import ThreadPoolExecutor, wait

import pytest

import seqloom
import support
from seqloom.errors import DamagedError
from seqloom.infra import copies
from seqloom.infra.storage import checksum, write_text
from seqloom.shards import paging
from seqloom.shards.manifest import Prepared
from support import PARAGRAPHS, model_weights, same_bits, write_lines


def cached_bytes(tmp_path):
    return sum(copies.bytes_used(file.stat()) for file in tmp_path.glob("machine/seqloom/copies/*"))


def test_the_copy_used_longest_ago_makes_room_and_a_damaged_one_is_fetched_again(bucket, monkeypatch):
    monkeypatch.setenv(copies.LIMIT_VARIABLE, "25e-6")
    for name in "abc":
        write_text(bucket / "data/key" / name, name * 10_000)
    files = {name: copies.fetched(place := bucket / "data/key" / name, checksum(place)) for name in "abac"}
    assert [name for name, file in files.items() if file.exists()] == ["a", "c"]
    files["c"].write_text("x" * 10_000)
    assert copies.fetched(place, checksum(place)).read_text() == "c" * 10_000
    with pytest.raises(DamagedError):
        copies.fetched(place, "another checksum")


def test_a_copy_that_is_being_made_is_not_evicted_and_an_abandoned_one_is(bucket, monkeypatch):
    monkeypatch.setenv(copies.LIMIT_VARIABLE, "15e-6")
    for name in "abc":
        write_text(bucket / "data/key" / name, name * 10_000)
    with copies.entry(bucket / "data/key/a", None, bool) as (file, _), copies.adding(file, 10_000) as partial:
        other = ThreadPoolExecutor(1).submit(copies.fetched, bucket / "data/key/b")
        wait([other], 2)  # it may share this one's lock
        assert partial.exists()
    assert other.result().exists()
    partial.write_bytes(bytes(10_000))
    last = copies.fetched(bucket / "data/key/c")
    assert list(last.parent.iterdir()) == [last]


def test_a_corpus_larger_than_the_cache_trains_to_the_same_bits(tmp_path, bucket, monkeypatch):
    rows = [" ".join(row["text"] for row in support.topic_rows(100, seed)) for seed in range(300)]
    model = {"objective": "language_model", "corpus": "topics", "width": 8, "max_tokens": 20, "batch": {"examples": 3}}
    config = support.topics(
        tmp_path, {"model": model, "paragraphs": PARAGRAPHS | {"batch": {"tokens": 3000}}}, updates=9
    )
    config["corpora"]["topics"] = {"train": [write_lines(tmp_path / f"{n}.txt", rows[n::2]) for n in range(2)]}
    expected = model_weights(seqloom.train(config))

    config["output"] = str(bucket / "runs")
    monkeypatch.setenv(copies.LIMIT_VARIABLE, "200e-6")
    monkeypatch.setattr(paging, "MOST_HELD_BYTES", 4 * paging.PAGE_BYTES)
    prepared = Prepared.open(seqloom.prepare(config)["prepared"])
    shards = [prepared.cache / name for name in prepared.manifest.corpora["topics"]["train"].shards]
    assert same_bits(seqloom.load(seqloom.train(config)["run"]).network.tensors(), expected)
    assert 0 < cached_bytes(tmp_path) <= 200_000 < sum(shard.info().size for shard in shards) / 2

    content = bytearray(shards[0].read_bytes())
    content[len(content) // 2] ^= 1
    with shards[0].filesystem.open_output_stream(shards[0].key) as file:
        file.write(content)
    with pytest.raises(seqloom.InputError, match="damaged"):
        seqloom.train(config, ["name=pinned", "train.updates=200"], prepared=str(prepared.folder))
    assert same_bits(seqloom.load(seqloom.train(config, ["name=mended"])["run"]).network.tensors(), expected)
