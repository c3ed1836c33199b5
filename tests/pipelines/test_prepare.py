import pytest

import seqloom
from seqloom.pipelines import scans, subwords
from seqloom.pipelines.readers import text
from support import (
    TRANSLATE,
    corpus_config,
    counts,
    pairs,
    prepare,
    saved,
    stored,
    table,
    vocabulary,
    write_jsonl,
    write_lines,
)


def test_every_row_is_accounted_for_and_pairs_stay_paired(tmp_path):
    files = {
        "en": write_lines(tmp_path / "en", ["a", "", "c c", "d", " ", "f"]),
        "de": write_lines(tmp_path / "de", ["A", "B", "C", "", "", "F"]),
    }
    report, prepared = prepare(tmp_path, {"train": files, "valid": files}, task=TRANSLATE)
    assert counts(report) == {"read": 6, "kept": 3, "dropped": {"empty": 3}, "tokens": 7}
    assert (stored(prepared, "train", "en"), stored(prepared, "train", "de")) == (["a", "c c", "f"], ["A", "C", "F"])
    assert report["corpora"]["pairs"]["valid"]["dropped"] == {"empty": 1}
    assert prepared.rows("pairs", "valid").texts("de@") == ["A", "B", "C", "", "F"]  # raw, though B is unknown


def test_held_out_rows_keep_their_group_together_and_stay_out_of_the_vocabulary(tmp_path):
    rows = [{"en": f"{case}{n}", "de": f"w{n} v{copy}"} for n in range(400) for copy, case in enumerate("sS")]
    corpus = {"train": write_jsonl(tmp_path / "a.jsonl", rows), "valid": 0.1, "test": 0.2}
    report, prepared = prepare(tmp_path, corpus, task=TRANSLATE)
    read = {split: found["read"] for split, found in report["corpora"]["pairs"].items()}
    assert sum(read.values()) == 800
    assert (read["valid"], read["test"]) == pytest.approx((80, 160), abs=40)
    sources = [set(map(str.lower, prepared.rows("pairs", split).texts("en@"))) for split in ("valid", "test")]
    sources.append(set(map(str.lower, stored(prepared, "train", "en"))))
    assert sum(map(len, sources)) == 400
    assert set(stored(prepared, "valid", "en")) == {"<unk>"}


def test_split_by_groups_rows_by_another_column(tmp_path):
    file = write_jsonl(tmp_path / "a.jsonl", [{"text": f"{n // 10} {n}", "doc": n // 10} for n in range(300)])
    _, prepared = prepare(tmp_path, {"train": file, "valid": 0.3, "split_by": "doc"})
    texts = prepared.rows("pairs", "valid").texts("text@")
    assert len(texts) == 10 * len({text.split()[0] for text in texts}) > 0


def test_a_smaller_limit_lies_inside_a_larger_one(tmp_path):
    files = [write_lines(tmp_path / name, [f"{name}{n}" for n in range(100)]) for name in "ab"]
    (report, small), (_, large) = (prepare(tmp_path, {"train": files, "limit": limit}) for limit in (20, 90))
    assert counts(report) == {"read": 200, "kept": 20, "dropped": {"limit": 180}, "tokens": 20}
    assert set(stored(small, "train")) < set(stored(large, "train"))
    assert {text[0] for text in stored(small, "train")} == {"a", "b"}
    assert stored(small, "train") != stored(prepare(tmp_path, {"train": files, "limit": 20, "seed": 1})[1], "train")


def test_a_fault_late_in_a_file_leaves_no_shard_set_and_no_partial_file(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 20)
    valid = write_lines(tmp_path / "v.jsonl", ['{"text": "a"}'] * 20 + ["{"])
    with pytest.raises(seqloom.DataError, match=r"v\.jsonl:21: not valid JSON.*each line\. In a corpus.*out\.$"):
        prepare(tmp_path, {"train": write_lines(tmp_path / "a.txt", ["a"]), "valid": valid})
    assert not list(tmp_path.rglob("manifest.json")) + list(tmp_path.rglob("*.tmp")) + list(tmp_path.rglob("valid*"))
    assert all((folder / "report.json").exists() for folder in tmp_path.glob("runs/*/data/*"))


def test_preview_shows_training_rows_with_all_their_columns(tmp_path):
    file = write_jsonl(tmp_path / "a.jsonl", [{"text": t, "label": n} for n, t in enumerate(["A  b", "", "c", "d"])])
    config = {"corpora": {"c": {"train": file}}, "tasks": {"t": {"objective": "autoencoder", "corpus": "c"}}}
    assert seqloom.preview(config, "c", limit=2) == [{"text": "A  b", "label": 0}, {"text": "c", "label": 2}]


@pytest.mark.parametrize("kind", ["word", "subword"])
def test_rows_do_not_depend_on_how_a_file_is_cut_into_spans_and_blocks(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(subwords, "SAMPLE_CHARACTERS", 1500)
    monkeypatch.setattr(subwords, "SAMPLE_CHARACTERS_PER_TEXT", 30)
    file = saved(tmp_path, "a.txt", "\ufeff" + "".join(f"{de}\r\n" for _, de in pairs(400)) + "\nlast")
    corpus = {"train": file, "valid": 0.1, "limit": 200, "deduplicate": True}
    first, whole = prepare(tmp_path / "whole", corpus, {"kind": kind})
    monkeypatch.setattr(text, "BLOCK_BYTES", 100)
    monkeypatch.setattr(scans, "CHUNK_BYTES", 300)
    monkeypatch.setattr(scans, "SPAN_BYTES", 2000)
    second, pieces = prepare(tmp_path / "pieces", corpus, {"kind": kind})
    assert (first["shards"]["built"], second["shards"]["built"]) == (2, 10)
    assert first["corpora"] == second["corpora"]
    assert vocabulary(whole).definition == vocabulary(pieces).definition
    assert all(table(whole, split).equals(table(pieces, split)) for split in ("train", "valid"))


def test_bad_rows_are_listed_with_their_lines_and_share_one_allowance_across_spans(tmp_path, monkeypatch):
    monkeypatch.setattr(scans, "SPAN_BYTES", 100)
    lines = [b'{"text": "a"}'] * 40
    lines[2], lines[20], lines[38] = b"{", b'{"text": "caf\xe9"}', b'{"text": [1]}'
    corpus = {"train": saved(tmp_path, "a.jsonl", b"\n".join(lines))}
    report, _ = prepare(tmp_path, corpus | {"max_bad_rows": 3})
    assert counts(report) == {"read": 40, "kept": 37, "dropped": {"bad": 3}, "tokens": 37}
    listed = report["corpora"]["pairs"]["train"]["bad_rows"]
    assert [(row["file"], row["line"]) for row in listed] == [(str(corpus["train"]), n) for n in (3, 21, 39)]
    for folder in tmp_path, tmp_path / "no cache":
        with pytest.raises(seqloom.DataError, match=r"a\.jsonl:39: .* one more bad row than the 2"):
            prepare(folder, corpus | {"max_bad_rows": 2})
        with pytest.raises(seqloom.DataError, match=r"a\.jsonl:3: not valid JSON"):
            prepare(folder, corpus)


def test_a_preview_hashes_and_writes_nothing(tmp_path):
    config = corpus_config(tmp_path, {"train": saved(tmp_path, "a.csv", "Id,TEXT\n1,a\n")})
    assert seqloom.preview(config, "pairs") == [{"Id": "1", "text": "a"}]
    assert not (tmp_path / "runs").exists()
    saved(tmp_path, "a.csv", "Id,TEXT\n1,\n")
    with pytest.raises(seqloom.DataError, match="train is empty"):
        seqloom.preview(config, "pairs")
