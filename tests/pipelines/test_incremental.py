import gzip
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

import seqloom
from seqloom.pipelines import build, scans, units
from support import COMMAND, corpus_config, counts, pairs, prepare, save, saved, shard_bytes, stored, table, write_lines


def hundred(folder):
    return [write_lines(folder / f"{n:03}.txt", [f"file {n}", "shared line"]) for n in range(100)]


@pytest.fixture
def data(tmp_path):
    (tmp_path / "data").mkdir()
    return tmp_path / "data"


def test_shards_are_reused_by_content_and_rebuilt_after_an_edit(tmp_path):
    file = write_lines(tmp_path / "a.txt", ["a b", "c"])
    first, _ = prepare(tmp_path, {"train": file})
    moved, _ = prepare(tmp_path, {"train": shutil.copy(file, tmp_path / "moved.txt")})
    edited, _ = prepare(tmp_path, {"train": write_lines(tmp_path / "a.txt", ["a b", "d"])})
    assert [r["shards"] for r in (first, moved, edited)] == [{"built": n, "reused": 1 - n} for n in (1, 0, 1)]
    assert first["prepared"] == moved["prepared"] != edited["prepared"]


def test_with_the_vocabulary_fixed_one_changed_file_of_a_hundred_is_one_shard(tmp_path, data):
    hundred(data)
    corpus = {"train": data}
    fixed = {"file": prepare(tmp_path, corpus)[0]["vocabs"]["default"]["file"]}
    assert prepare(tmp_path, corpus, fixed)[0]["shards"] == {"built": 0, "reused": 100}
    write_lines(data / "050.txt", ["file 7 line"])
    assert prepare(tmp_path, corpus, fixed)[0]["shards"] == {"built": 1, "reused": 99}
    write_lines(data / "000-early.txt", ["shared file"])
    report, prepared = prepare(tmp_path, corpus | {"test": write_lines(tmp_path / "test.txt", ["FILE 3"])}, fixed)
    assert report["shards"] == {"built": 2, "reused": 100}
    assert report["corpora"]["pairs"]["test"]["overlap"] == 1
    assert stored(prepared)[0] == "shared file" and "file 7 line" in stored(prepared)


def test_deduplication_rebuilds_only_files_whose_rows_change(tmp_path, data):
    hundred(data)
    corpus = {"train": data, "deduplicate": True}
    fixed = {"file": prepare(tmp_path, corpus)[0]["vocabs"]["default"]["file"]}
    write_lines(data / "000.txt", ["file 0"])
    report, prepared = prepare(tmp_path, corpus, fixed)
    assert report["shards"] == {"built": 2, "reused": 98}
    assert stored(prepared)[:4] == ["file 0", "file 1", "shared line", "file 2"]


def test_appending_to_a_large_file_rebuilds_its_last_span(tmp_path, monkeypatch):
    monkeypatch.setattr(scans, "SPAN_BYTES", 100)
    lines = [f"line {n:04}" for n in range(55)]
    fixed = {"file": prepare(tmp_path, {"train": write_lines(tmp_path / "a", lines)})[0]["vocabs"]["default"]["file"]}
    report, prepared = prepare(tmp_path, {"train": write_lines(tmp_path / "a", [*lines, "line"])}, fixed)
    assert report["shards"] == {"built": 1, "reused": 5}
    assert table(prepared)["row"].to_pylist() == list(range(1, 57))


def test_very_many_files_share_shards_and_an_edit_disturbs_its_neighbours_alone(tmp_path, data, monkeypatch):
    files = hundred(data)
    first, single = prepare(tmp_path, {"train": data, "limit": 150})
    monkeypatch.setattr(units, "MOST_UNBUNDLED_FILES", 50)
    monkeypatch.setattr(units, "BUNDLE_FILES", 8)
    second, bundled = prepare(tmp_path, {"train": data, "limit": 150})
    assert (first["corpora"], stored(single)) == (second["corpora"], stored(bundled))
    assert 5 < len(bundled.manifest.corpora["pairs"]["train"].shards) < 25

    fixed = {"file": first["vocabs"]["default"]["file"]}
    prepare(tmp_path, {"train": data}, fixed)
    write_lines(Path(files[40]), ["line"])
    assert prepare(tmp_path, {"train": data}, fixed)[0]["shards"]["built"] in (1, 2)


def test_hashes_are_cached_yet_an_edit_that_keeps_size_and_time_is_seen(tmp_path, monkeypatch):
    hashed, hash_file = [], scans._hash
    monkeypatch.setattr(scans, "_hash", lambda place, split: hashed.append(place) or hash_file(place, split))
    file = saved(tmp_path, "a.txt", "old text\n")
    monkeypatch.setattr(scans, "SETTLED_SECONDS", 1000)
    prepare(tmp_path, {"train": file})
    monkeypatch.setattr(scans, "SETTLED_SECONDS", 0)
    prepare(tmp_path, {"train": file})
    prepare(tmp_path, {"train": file})
    assert len(hashed) == 2  # a file that has only just been written is not trusted to its stamp

    before = file.stat()
    while file.stat().st_ctime_ns == before.st_ctime_ns:
        file.write_text("new text\n")
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert stored(prepare(tmp_path, {"train": file})[1]) == ["new text"]


def test_a_file_that_changes_after_it_was_hashed_poisons_no_shard(tmp_path, monkeypatch):
    file, vocab = saved(tmp_path, "a.txt", "old\n"), {"words": saved(tmp_path, "words", "old\nnew\n")}
    with monkeypatch.context() as patch, pytest.raises(seqloom.DataError, match="changed while it was being read"):
        patch.setattr(build, "scan_images", lambda *_: file.write_text("new\n") and {})
        prepare(tmp_path, {"train": file}, vocab)
    file.write_text("old\n")
    assert stored(prepare(tmp_path, {"train": file}, vocab)[1]) == ["old"]


def test_a_missing_shard_is_built_again_and_with_none_missing_beam_is_not_imported(tmp_path):
    corpus = {"train": write_lines(tmp_path / "a.txt", [en for en, _ in pairs(99)]), "valid": 0.2, "deduplicate": True}
    _, prepared = prepare(tmp_path, corpus | {"limit": 20})
    before = shard_bytes(prepared)
    (prepared.cache / next(iter(before))).remove()
    assert shard_bytes(prepare(tmp_path, corpus | {"limit": 20})[1]) == before
    script = "import sys, seqloom; seqloom.prepare(sys.argv[1]); print({'apache_beam', 'torch'} & set(sys.modules))"
    config = save(corpus_config(tmp_path, corpus | {"limit": 20}), tmp_path)
    assert subprocess.check_output([sys.executable, "-P", "-c", script, config], text=True) == "set()\n"


def test_ctrl_c_stays_an_interrupt_and_leaves_no_partial_file(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("seqloom.pipelines.tally.Tally.count", interrupt)
    with pytest.raises(KeyboardInterrupt):
        prepare(tmp_path, {"train": saved(tmp_path, "a.txt", "a")})
    assert not list(tmp_path.glob("runs/*/data/*"))


def test_a_killed_job_loses_no_finished_shard_and_two_jobs_at_once_agree(tmp_path, data):
    text = "".join(f"{en}\n" for en, _ in pairs(8000))
    for n in range(40):
        saved(data, f"{n:02}.txt.gz", gzip.compress(f"{'one ' * n}two\n{text}".encode(), 1))
    corpus, vocab = {"train": str(data)}, {"words": write_lines(tmp_path / "words", ["one", "two"])}
    command = [*COMMAND, "prepare", save(corpus_config(tmp_path, corpus, vocab), tmp_path), "--json"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as job:
        while len(list(tmp_path.glob("runs/*/data/*/report.json"))) < 3 and job.poll() is None:
            time.sleep(0.002)
        job.kill()
    finished = {path: path.stat().st_mtime_ns for path in tmp_path.glob("runs/*/data/*/report.json")}
    assert 3 <= len(finished) < 40 and not list(tmp_path.rglob("manifest.json"))

    jobs = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(2)]
    first, second = (json.loads(job.communicate(timeout=120)[0]) for job in jobs)
    assert finished == {path: path.stat().st_mtime_ns for path in finished}
    assert first["prepared"] == second["prepared"] and counts(first)["kept"] == 40 * 8001
    assert shard_bytes(prepare(tmp_path, corpus, vocab)[1]) == shard_bytes(prepare(tmp_path / "b", corpus, vocab)[1])
