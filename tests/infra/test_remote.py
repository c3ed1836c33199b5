"""Sources, shards and runs on S3, and on a filesystem that is no object store."""

import gzip
import json
import shutil
import uuid
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import seqloom
from seqloom.infra.places import Place
from seqloom.infra.storage import atomic, copy, write_text
from seqloom.pipelines import scans
from seqloom.trainers.loop import Loop
from seqloom.workflows.runs import Run
from support import model_weights, prepare, same_bits, saved, shard_bytes, stored


@pytest.fixture(params=["s3", "fsspec"])
def remote(request, bucket):
    return bucket if request.param == "s3" else Place.of(f"fsspec+memory://{uuid.uuid4().hex}")


def test_remote_sources_give_the_shards_that_local_ones_do(tmp_path, remote, monkeypatch):
    monkeypatch.setattr(scans, "SPAN_BYTES", 20)
    files = {"a b%20.txt": "one two\n" * 9, "deep/er/c.csv.gz": gzip.compress(b"text\nthree\n"), "docs/pos/1": "four"}
    for name, content in files.items():
        copy(saved(tmp_path / "in", name, content), remote / "in" / name)
    here, there = (
        prepare(
            tmp_path, {"train": [str(root / "in" / p) for p in ("*.txt", "**/*.gz", "docs")]}, output=str(root / "o")
        )
        for root in (Place.of(tmp_path), remote)
    )
    assert here[0]["corpora"] == there[0]["corpora"] and shard_bytes(here[1]) == shard_bytes(there[1])
    assert stored(there[1]) == ["one two"] * 9 + ["three", "four"]


def test_an_object_is_hashed_again_only_when_its_etag_changes(tmp_path, bucket, monkeypatch):
    hashed, hash_file = [], scans._hash
    monkeypatch.setattr(scans, "_hash", lambda place, split: hashed.append(place) or hash_file(place, split))
    for text, hashes in ("old", 1), ("old", 1), ("new", 2):
        write_text(bucket / "a.txt", text)
        assert stored(prepare(tmp_path, {"train": str(bucket / "a.txt")})[1]) == [text]
        assert len(hashed) == hashes


def test_a_failed_write_leaves_the_old_file(remote):
    write_text(remote / "a", "old")
    with pytest.raises(KeyboardInterrupt), atomic(remote / "a") as temporary:
        temporary.write_text("half")
        raise KeyboardInterrupt
    assert [(entry.place.name, entry.place.read_bytes()) for entry in remote.list()] == [("a", b"old")]


def test_a_remote_run_goes_on_from_another_machine_and_serves_every_command(config, tmp_path, remote, monkeypatch):
    config["train"] |= {"checkpoint_every": 10, "log_every": 5}
    local = seqloom.train(config)
    config["output"], update = str(remote / "runs"), Loop.update
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Loop, "update", lambda loop, task, number: update(loop, task, number) if number < 36 else 1 / 0)
        seqloom.train(config)
    shutil.rmtree(tmp_path / "machine")

    result = seqloom.train(config)
    run = Run.open(result["run"])
    assert (result["resumed_from"], result["tasks"]) == (30, local["tasks"])
    assert same_bits(seqloom.load(result["run"]).network.tensors(), model_weights(local))
    assert len(run.checkpoints.list()) == 2
    journals = (run.path / "journal.jsonl").read_bytes(), Path(local["run"], "journal.jsonl").read_bytes()
    there, here = ([json.loads(line)["update"] for line in journal.splitlines()] for journal in journals)
    assert there == here

    assert seqloom.evaluate(result["run"]) == seqloom.evaluate(local["run"])
    write_text(remote / "new.txt", "one two\n")
    seqloom.embed(result["run"], str(remote / "new.txt"), str(remote / "v.parquet"))
    assert pq.read_table((remote / "v.parquet").open())["text"].to_pylist() == ["one two"]
    assert seqloom.train(config, ["train.updates=28"], resume=result["run"])["resumed_from"] == 42

    seqloom.prepare(config, ["corpora.pairs.limit=5", "vocabs.default.size=6"])
    assert seqloom.clean(config["output"])["shards"] == {"removed": 3, "kept": 3}
    assert seqloom.evaluate(result["run"]) == seqloom.evaluate(local["run"])


@pytest.mark.parametrize(
    ("uri", "message"),
    [
        ("nosuch://host/a.txt", "nosuch://host cannot be used"),
        ("nosuch://key:se/cret@host/a", "may not hold a password"),
    ],
)
def test_a_uri_that_cannot_be_used_is_explained_without_its_password(tmp_path, uri, message):
    with pytest.raises(seqloom.InputError, match=message) as caught:
        prepare(tmp_path, {"train": uri})
    assert "cret" not in str(caught.value)
