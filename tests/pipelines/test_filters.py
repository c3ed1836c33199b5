"""Filters, and the report."""

import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import seqloom
from seqloom.pipelines import duplicates, tally
from seqloom.pipelines.readers import text
from seqloom.pipelines.selection import plain_texts
from seqloom.pipelines.sources import Block
from support import TRANSLATE, counts, prepare, saved, stored, table, write_jsonl, write_lines


def test_each_filter_has_its_count_and_held_out_rows_pass_them_all(tmp_path):
    rows = [("a", "b"), ("a", "b"), ("a", "B"), ("", "b"), ("a " * 5, "b " * 5), ("a", "b b b"), ("a a", "b b b b")]
    file = write_jsonl(tmp_path / "a.jsonl", [{"en": en, "de": de} for en, de in rows])
    corpus = {"train": file, "test": file, "deduplicate": True, "max_tokens": 4, "max_length_ratio": 2}
    report, prepared = prepare(tmp_path, corpus, task=TRANSLATE)
    dropped = {"empty": 1, "duplicate": 1, "too_long": 1, "length_ratio": 1}
    assert counts(report) == {"read": 7, "kept": 3, "dropped": dropped, "tokens": 10}
    assert stored(prepared, column="de") == ["b", "B", "b b b b"]
    assert counts(report, "test")["kept"] == 7


def test_the_first_of_each_duplicate_stays_across_files_blocks_and_hash_ranges(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 300)
    monkeypatch.setattr(duplicates, "ROWS_AT_ONCE", 50)
    rng = random.Random(0)
    rows = [(f"w{rng.randrange(90)}", rng.choice("xy")) for _ in range(300)]
    files = [
        write_jsonl(tmp_path / f"{n}.jsonl", [{"text": t, "label": y} for t, y in rows[n:][:100]])
        for n in (0, 100, 200)
    ]
    report, prepared = prepare(tmp_path, {"train": [*files, files[0]], "deduplicate": True})
    assert list(zip(stored(prepared), table(prepared)["#label"].to_pylist(), strict=True)) == list(dict.fromkeys(rows))
    assert counts(report)["dropped"] == {"duplicate": 400 - len(set(rows))}


def test_filters_that_leave_nothing_say_so(tmp_path):
    file = write_lines(tmp_path / "a.txt", ["a b"])
    with pytest.raises(seqloom.DataError, match=r"train is empty.*1 too long.*Loosen"):
        prepare(tmp_path, {"train": file, "max_tokens": 1})
    with pytest.raises(seqloom.ConfigError, match="compares columns"):
        prepare(tmp_path, {"train": file, "max_length_ratio": 2})
    for kind in ("word", "subword"):
        with pytest.raises(seqloom.DataError, match="train is empty"):
            prepare(tmp_path, {"train": saved(tmp_path, "b.txt", ""), "limit": 1, "deduplicate": True}, {"kind": kind})


def test_the_report_has_lengths_unknown_tokens_and_labels(tmp_path, monkeypatch):
    rng = random.Random(0)
    lengths = [rng.randint(1, 200) for _ in range(333)]
    lines = [f"{'a ' * (n - 1)}rare{row},{['01', '1', ''][row % 3]}" for row, n in enumerate(lengths)]
    files = [write_lines(tmp_path / f"{n}.csv", ["text,kind", *lines[n::2]]) for n in range(2)]
    corpus, vocab = {"train": files, "label": "kind"}, {"kind": "word", "min_count": 2}
    report = prepare(tmp_path, corpus, vocab)[0]["corpora"]["pairs"]["train"]
    expected = {f"p{p}": np.percentile(lengths, p, method="inverted_cdf") for p in (50, 90, 99)}
    assert report["columns"]["text@default"]["lengths"] == {"min": min(lengths), **expected, "max": max(lengths)}
    assert report["unknown_rate"] == 333 / sum(lengths)
    assert (report["labels"], report["unlabelled"]) == ({"01": 111, "1": 111}, 111)
    monkeypatch.setattr(tally, "MOST_LABELS", 1)
    assert prepare(tmp_path / "b", corpus, vocab)[0]["corpora"]["pairs"]["train"]["labels"] is None
    with pytest.raises(seqloom.DataError, match="unknown column 'knid'"):
        prepare(tmp_path, corpus | {"label": "knid"}, vocab)


def test_overlap_is_with_the_training_data_of_every_task(tmp_path):
    held = [("One  TWO", "x"), ("one two", "y"), ("three", "mono text"), ("", "Mono Text"), ("unused", "zwei")]
    corpora = {
        "pairs": {
            "train": write_jsonl(tmp_path / "a.jsonl", [{"en": "one two", "de": "eins"}]),
            "test": write_jsonl(tmp_path / "b.jsonl", [{"en": en, "de": de} for en, de in held]),
        },
        "mono": {"train": write_lines(tmp_path / "c.txt", ["mono text", "Three"])},
        "idle": {"train": write_lines(tmp_path / "d.txt", ["unused"])},
    }
    tasks = {"t": TRANSLATE, "lm": {"objective": "language_model", "corpus": "mono"}}
    report = seqloom.prepare({"output": tmp_path, "corpora": corpora, "tasks": tasks})["corpora"]["pairs"]["test"]
    assert (report["overlap"], report["overlap_by_column"]) == (3, {"en": 3, "de": 2})
    tasks["t"] = TRANSLATE | {"source": "de", "target": "en"}
    report = seqloom.prepare({"output": tmp_path, "corpora": corpora, "tasks": tasks})["corpora"]["pairs"]["test"]
    assert report["overlap"] == 2


@given(st.lists(st.text("aZ~ \t\n\x1c\x7f\xa0ßΣ")))
def test_the_quick_way_to_ignore_case_and_spacing_is_the_plain_way(texts):
    rows = np.arange(len(texts))
    block = Block(rows=rows, lines=rows, sources=rows, columns={"text": texts}, labels=[])
    assert plain_texts(block, ["text"]) == [" ".join(text.casefold().split()).encode() for text in texts]


def test_exclude_drops_training_rows_whose_key_is_in_other_files(tmp_path):
    file = write_jsonl(tmp_path / "a.jsonl", [{"text": f"row {n}", "photo": f"{n // 2}.jpg"} for n in range(8)])
    held = [write_jsonl(tmp_path / "b.jsonl", [{"Photo": "1_ab.jpg"}]), write_lines(tmp_path / "c.txt", ["3", "", "x"])]
    corpus = {"train": file, "test": file, "exclude": {"column": "photo", "files": held, "pattern": r"^\d+"}}
    report, prepared = prepare(tmp_path, corpus, {"kind": "word", "min_count": 1})
    assert stored(prepared) == ["row 0", "row 1", "row 4", "row 5"]
    assert (counts(report)["dropped"], counts(report, "test")["kept"]) == ({"excluded": 4}, 8)
    write_lines(tmp_path / "c.txt", ["0"])
    assert stored(prepare(tmp_path, corpus, {"kind": "word", "min_count": 1})[1]) == [f"row {n}" for n in range(4, 8)]
