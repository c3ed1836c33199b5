import shutil
from pathlib import Path

import pyarrow as pa
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import seqloom
from seqloom.pipelines import lines
from seqloom.shards.manifest import Prepared
from seqloom.shards.vocabulary import CONTROL_TOKENS
from support import TRANSLATE, pairs, write_jsonl, write_lines


def prepare(folder, corpus, vocab=None, task=None):
    task = task or {"objective": "language_model", "corpus": "pairs"}
    config = {"output": folder / "runs", "corpora": {"pairs": corpus}, "tasks": {"t": task}}
    report = seqloom.prepare(config | {"vocabs": {"default": vocab or {"kind": "word"}}})
    return report, Prepared.open(Path(report["prepared"]))


def vocabulary(prepared):
    return prepared.vocabularies(["default"])["default"]


def stored(prepared, split, column="text"):
    shards = prepared.manifest.corpora["pairs"][split].shards
    table = pa.concat_tables(pa.ipc.open_file(prepared.cache / shard).read_all() for shard in shards)
    return list(map(vocabulary(prepared).decode, table[f"{column}@default"].to_pylist()))


def test_every_row_is_accounted_for_and_pairs_stay_paired(tmp_path):
    files = {
        "en": write_lines(tmp_path / "en", ["a", "", "c c", "d", " ", "f"]),
        "de": write_lines(tmp_path / "de", ["A", "B", "C", "", "", "F"]),
    }
    report, prepared = prepare(tmp_path, {"train": files, "valid": files}, task=TRANSLATE)
    assert report["corpora"]["pairs"]["train"] == {"read": 6, "kept": 3, "dropped": {"empty": 3}, "tokens": 7}
    assert (stored(prepared, "train", "en"), stored(prepared, "train", "de")) == (["a", "c c", "f"], ["A", "C", "F"])
    assert report["corpora"]["pairs"]["valid"]["dropped"] == {"empty": 1}
    assert prepared.rows("pairs", "valid").texts("de@") == ["A", "B", "C", "", "F"]  # raw, though B is unknown


def test_held_out_rows_keep_their_group_together_and_stay_out_of_the_vocabulary(tmp_path):
    rows = [{"en": f"{case}{n}", "de": f"w{n} v{copy}"} for n in range(400) for copy, case in enumerate("sS")]
    corpus = {"train": write_jsonl(tmp_path / "a.jsonl", rows), "valid": 0.1, "test": 0.2}
    report, prepared = prepare(tmp_path, corpus, task=TRANSLATE)
    counts = {split: found["read"] for split, found in report["corpora"]["pairs"].items()}
    assert sum(counts.values()) == 800
    assert (counts["valid"], counts["test"]) == pytest.approx((80, 160), abs=40)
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
    assert report["corpora"]["pairs"]["train"] == {"read": 200, "kept": 20, "dropped": {"limit": 180}, "tokens": 20}
    assert set(stored(small, "train")) < set(stored(large, "train"))
    assert {text[0] for text in stored(small, "train")} == {"a", "b"}
    assert stored(small, "train") != stored(prepare(tmp_path, {"train": files, "limit": 20, "seed": 1})[1], "train")


def test_shards_are_reused_by_content_and_rebuilt_after_an_edit(tmp_path):
    file = write_lines(tmp_path / "a.txt", ["a b", "c"])
    first, _ = prepare(tmp_path, {"train": file})
    moved, _ = prepare(tmp_path, {"train": shutil.copy(file, tmp_path / "moved.txt")})
    edited, _ = prepare(tmp_path, {"train": write_lines(tmp_path / "a.txt", ["a b", "d"])})
    assert [r["shards"] for r in (first, moved, edited)] == [{"built": n, "reused": 1 - n} for n in (1, 0, 1)]
    assert first["prepared"] == moved["prepared"] != edited["prepared"]


@pytest.mark.parametrize("kind", ["word", "subword"])
def test_the_result_does_not_depend_on_the_size_of_blocks(tmp_path, monkeypatch, kind):
    corpus = {"train": write_lines(tmp_path / "a.txt", [de for _, de in pairs(300)]), "valid": 0.1, "limit": 200}
    _, whole = prepare(tmp_path / "whole", corpus, {"kind": kind})
    monkeypatch.setattr(lines, "BLOCK_BYTES", 100)
    _, pieces = prepare(tmp_path / "pieces", corpus, {"kind": kind})
    assert whole.manifest == pieces.manifest
    assert stored(whole, "train") == stored(pieces, "train")


def test_a_fault_late_in_a_file_leaves_no_shard_set_and_no_partial_file(tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "BLOCK_BYTES", 20)
    valid = write_lines(tmp_path / "v.jsonl", ['{"text": "a"}'] * 20 + ["{"])
    with pytest.raises(seqloom.DataError, match=r"v\.jsonl:21: not valid JSON.*each line\.$"):
        prepare(tmp_path, {"train": write_lines(tmp_path / "a.txt", ["a"]), "valid": valid})
    assert not list(tmp_path.rglob("manifest.json")) + list(tmp_path.rglob("*.tmp")) + list(tmp_path.rglob("valid*"))
    assert all((folder / "report.json").exists() for folder in tmp_path.glob("runs/*/data/*"))


def test_word_vocabularies_rank_by_count_and_obey_their_limits(tmp_path):
    file = write_lines(tmp_path / "a.txt", ["B b b a\ta", " c d c </s> </s>"])

    def round_trip(**settings):
        vocab = vocabulary(prepare(tmp_path, {"train": file}, {"kind": "word", **settings})[1])
        return vocab.decode(vocab.encode(["B a c d </s>"])[0].as_py())

    assert round_trip() == "B a c d </s>"
    assert round_trip(min_count=2) == "<unk> a c <unk> </s>"
    assert round_trip(size=5, lowercase=True) == "b <unk> <unk> <unk> <unk>"


@pytest.fixture(scope="module")
def subwords(tmp_path_factory):
    folder = tmp_path_factory.mktemp("subwords")
    texts = [de for _, de in pairs(200)] + [" ".join([*CONTROL_TOKENS, "<unk> <s> <0x41> ▁"])] * 50
    return vocabulary(prepare(folder, {"train": write_lines(folder / "a.txt", texts)}, {"size": 400})[1])


@given(st.text())
@example(" ".join(CONTROL_TOKENS))
@example("  eins\tzwei ▁ <0x41> 漢字 😀 \n")
def test_subwords_give_back_any_text_and_never_a_control_token(subwords, text):
    ids = subwords.encode([text])[0].as_py()
    assert subwords.decode(ids) == text
    assert not {subwords.pad, subwords.unknown, subwords.start, subwords.end} & set(ids)


def test_subwords_learn_whole_words_and_fit_any_allowed_size(subwords, tmp_path):
    assert len(subwords.encode(["sieben fünf"])[0]) == 2
    file = write_lines(tmp_path / "a.txt", [de for _, de in pairs(200)])
    for size in (262, 270, 290):
        assert prepare(tmp_path, {"train": file}, {"size": size})[0]["vocabs"]["default"]["size"] == size


def test_preview_shows_training_rows_with_all_their_columns(tmp_path):
    file = write_jsonl(tmp_path / "a.jsonl", [{"text": t, "label": n} for n, t in enumerate(["A  b", "", "c", "d"])])
    config = {"corpora": {"c": {"train": file}}, "tasks": {"t": {"objective": "autoencoder", "corpus": "c"}}}
    assert seqloom.preview(config, "c", limit=2) == [{"text": "A  b", "label": 0}, {"text": "c", "label": 2}]
