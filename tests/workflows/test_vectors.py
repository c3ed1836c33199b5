"""Paragraph vectors from end to end, and `embed`, `neighbors` and `probe`."""

import datetime
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.metrics.pairwise import cosine_similarity

import seqloom
import support
from seqloom.trainers.loop import Loop
from seqloom.workflows import chunks, neighbors
from support import PARAGRAPHS, model_weights, same_bits, saved, topic_rows, topics, write_jsonl, write_lines

TEXTS = [row["text"] for row in topic_rows(20, seed=7)]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vectors")
    tasks = {"both": PARAGRAPHS | {"variant": "joined"}, "dbow": PARAGRAPHS}
    config = topics(folder, tasks, epochs=40, threads=2) | {"vocabs": {}}
    return folder, seqloom.load(seqloom.train(config)["run"])


def test_trained_and_inferred_vectors_know_their_topics(trained, tmp_path):
    folder, model = trained
    report = seqloom.embed(model, None, tmp_path / "own.parquet", task="dbow")
    own, rows = pq.read_table(tmp_path / "own.parquet").to_pydict(), topic_rows(240, seed=240)
    assert (report["dimensions"], own["row"], own["label"]) == (12, [*range(1, 241)], [row["label"] for row in rows])
    nearest = cosine_similarity(model.embed([row["text"] for row in rows], task="dbow"), own["vector"]).argmax(axis=1)
    assert np.mean([own["label"][n] == label for n, label in zip(nearest, own["label"], strict=True)]) > 0.95
    np.testing.assert_allclose(np.linalg.norm(model.embed(TEXTS).reshape(20, 2, 12), axis=2), 1, rtol=1e-5)

    [found] = seqloom.probe(model, folder)["sets"].values()
    assert (found["scored_on"], found["rows"]) == ("test", {"train": 240, "valid": 30, "test": 60})
    assert min(found["model"]["accuracy"], found["tfidf"]["accuracy"]) > 0.9
    assert not np.allclose(model.untrained().embed(TEXTS), model.embed(TEXTS), atol=0.1)


def test_paragraph_vectors_resume_on_one_thread_to_the_same_bits(tmp_path, monkeypatch):
    task = PARAGRAPHS | {"variant": "dm_attention", "subsample": 0.02, "batch": {"tokens": 500}}
    config, update = topics(tmp_path, {"pv": task}, updates=20, checkpoint_every=7, learning_rate=0.05), Loop.update
    unbroken = seqloom.train(config, {"output": tmp_path / "unbroken"})
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Loop, "update", lambda loop, task, number: update(loop, task, number) if number < 10 else 1 / 0)
        seqloom.train(config)
    resumed = seqloom.train(config)
    assert resumed["resumed_from"] == 7 and same_bits(model_weights(resumed), model_weights(unbroken))
    assert seqloom.load(resumed["run"]).network.blueprint.tasks["pv"].own_rate == 0.05
    with pytest.raises(seqloom.TrainingError, match=r"The loss of task 'pv' is not finite at update 1\."):
        seqloom.train(config, ["train.learning_rate=1e30"])


def test_embed_keeps_columns_that_change_from_block_to_block(trained, tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "ROWS_AT_ONCE", 1)
    rows = [
        {"text": "Owl!", "id": 2**60 + 1, "n": 1, "mixed": 1, "vector": "mine", "meta": {"a": 1}, "none": {}},
        {"text": "unheard", "id": 0.5, "n": 2.5, "mixed": "x", "late": [True], "meta": {"b": "y"}},
    ]
    model, file = trained[1], write_jsonl(tmp_path / "in.jsonl", rows)
    report, table = seqloom.embed(model, file, tmp_path / "o.parquet"), pq.read_table(tmp_path / "o.parquet")
    assert table.to_pydict() == {
        **{"text": ["Owl!", "unheard"], "id": [str(2**60 + 1), "0.5"], "n": [1, 2.5], "mixed": ["1", "x"]},
        **{"input_vector": ["mine", None], "meta": [{"a": 1, "b": None}, {"a": None, "b": "y"}], "none": ["{}", None]},
        **{"late": [None, [True]], "vector": [model.embed(["owl"])[0].tolist(), None]},
    }
    assert (report["rows"], report["null_vectors"]) == (2, 1)
    assert table.schema.metadata[b"seqloom.fingerprint"].decode() == model.fingerprint() == report["fingerprint"]
    assert len({model.fingerprint(), model.fingerprint(task="dbow"), model.untrained().fingerprint()}) == 3
    seqloom.embed(model, file, tmp_path / "o.npy")
    assert np.array_equal(np.load(tmp_path / "o.npy"), model.embed(["owl", ""]))


def test_embed_keeps_the_types_of_parquet_columns(trained, tmp_path):
    columns = {
        "small": pa.array([1], pa.int8()),
        "text": ["owl"],
        "blob": [b"\xff"],
        "day": [datetime.date(2020, 1, 2)],
    }
    pq.write_table(given := pa.table(columns), tmp_path / "in.parquet")
    seqloom.embed(trained[1], tmp_path / "in.parquet", tmp_path / "o.parquet")
    assert pq.read_table(tmp_path / "o.parquet").drop_columns("vector").equals(given)


def test_neighbors_are_exact_from_texts_or_from_stored_vectors(trained, tmp_path, monkeypatch):
    for module in chunks, neighbors:
        monkeypatch.setattr(module, "ROWS_AT_ONCE", 3)
    model, texts, queries = trained[1], ["", *TEXTS], ["owl and crow", "zinc", "unheard"]
    file = write_lines(tmp_path / "in.txt", texts)
    seqloom.embed(model, file, tmp_path / "own.parquet")
    seqloom.embed(model, file, tmp_path / "other.parquet", task="dbow")
    cosines = cosine_similarity(model.embed(queries), model.embed(texts))
    for searched in file, tmp_path / "own.parquet", tmp_path / "other.parquet":
        result = seqloom.neighbors(model, searched, queries, k=4)
        assert (result["rows"], result["null_vectors"], result["queries"][2]["neighbors"]) == (21, 1, [])
        for query, row in zip(result["queries"][:2], cosines, strict=False):
            expected = [
                {"row": n + 1, "text": texts[n], "similarity": pytest.approx(row[n])} for n in np.argsort(-row)[:4]
            ]
            assert query["neighbors"] == expected
    monkeypatch.undo()  # products round differently in blocks of another size
    printed = support.seqloom("neighbors", model.folder, tmp_path / "own.parquet", *queries, "-k", 4, "--json")
    assert json.loads(printed.stdout) == seqloom.neighbors(model, tmp_path / "own.parquet", queries, k=4)


def test_repeated_texts_cannot_test_each_other(trained, tmp_path, monkeypatch):
    monkeypatch.setattr("seqloom.models.probing.MOST_ROWS_FOR_EVERY_FOLD", 0)
    rows = [{"text": f"word{n}", "label": n % 2} for n in range(60)] * 4
    [found] = seqloom.probe(trained[1], write_jsonl(tmp_path / "a.jsonl", [*rows, {"text": "x"}]))["sets"].values()
    assert (found["scored_on"], found["null_vectors"], found["left_out"]) == ("cross-validation", 240, 1)
    assert found["tfidf"]["accuracy"] < 0.6


def test_scored_pairs_read_the_same_from_a_spreadsheet(trained, tmp_path):
    rows = topic_rows(100)
    pairs = [
        (a["text"], b["text"], 4.5 if a["label"] == b["label"] else 1.5)
        for a, b in zip(rows, rows[::-3] * 3, strict=False)
    ]
    for split in "train", "dev", "test":
        write_jsonl(
            saved(tmp_path, f"clean/{split}.jsonl", ""), [{"text": a, "text2": b, "label": s} for a, b, s in pairs]
        )
        lines = [f"{a};{b};{str(score).replace('.', ',')}\r\n" for a, b, score in pairs]
        saved(tmp_path, f"sheet/{split.title()}.csv", "Pairs\r\n\r\nText;Text2;Label\r\n" + "".join(lines))
    found = seqloom.probe(trained[1], [tmp_path / "clean", tmp_path / "sheet"])["sets"]
    assert found["clean"] == found["sheet"] and (found["clean"]["kind"], found["clean"]["pairs"]) == ("scores", True)
    assert found["clean"]["model"]["pearson"] > 0.8
    with pytest.raises(seqloom.DataError, match="no row with a text and a 'label'"):
        seqloom.probe(trained[1], write_lines(tmp_path / "a.txt", TEXTS))
