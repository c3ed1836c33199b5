"""Classifiers, their labels, and stages."""

from collections import Counter
from pathlib import Path

import pytest
import torch
from sklearn.metrics import accuracy_score, f1_score, log_loss

import seqloom
import support
from seqloom.shards.manifest import Prepared
from seqloom.trainers.loop import Loop
from seqloom.trainers.stream import training_streams
from seqloom.workflows.experiment import load_experiment
from support import model_weights, same_bits, topic_rows, topics, write_jsonl, write_lines

SORT = {"objective": "classifier", "corpus": "topics"}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return seqloom.train(
        topics(tmp_path_factory.mktemp("sort"), {"sort": SORT | {"width": 16}}, updates=120, learning_rate=0.02)
    )


@pytest.fixture
def staged(tmp_path):
    model = {"objective": "language_model", "corpus": "topics", "decoder": "reader", "sampled_softmax": 4}
    stages = {
        "first": {"tasks": "model", "train": {"updates": 12}},
        "second": {"tasks": "sort", "train": {"epochs": 2}},
    }
    config = topics(tmp_path, {"model": model, "sort": SORT | {"encoder": "reader"}}, updates=99, checkpoint_every=5)
    return config | {"parts": {"reader": {"width": 16}}, "stages": stages}


def test_scores_are_those_of_the_labels_that_classify_gives(trained, tmp_path):
    assert trained["tasks"]["sort"]["metrics"]["test"]["accuracy"] > 0.9
    assert Path(trained["run"], "plots", "confusion.sort.test.png").read_bytes()[:4] == b"\x89PNG"
    rows = topic_rows(50, seed=5)
    true = ["fruit" if n % 4 == 0 else "stone" if n == 1 else row["label"] for n, row in enumerate(rows)]
    labelled = [
        row | {"label": label.upper() if label != "stone" else label} for row, label in zip(rows, true, strict=True)
    ]
    file = write_jsonl(tmp_path / "a.jsonl", [{"text": "owl"}, *labelled])
    found = seqloom.classify(trained["run"], file, probabilities=True)[1:]
    chosen, chances = [row["label"] for row in found], [list(row["probabilities"].values()) for row in found]
    expected = {"accuracy": accuracy_score(true, chosen), "f1": f1_score(true, chosen, average="macro")}
    expected["loss"] = log_loss(true[:1] + true[2:], chances[:1] + chances[2:])
    assert seqloom.evaluate(trained["run"], file)["tasks"]["sort"]["metrics"]["files"] == pytest.approx(
        expected, rel=1e-4
    )
    assert seqloom.evaluate(trained["run"], shuffle_sources=True)["tasks"]["sort"]["metrics"]["test"]["accuracy"] < 0.6


def test_classify_prints_one_label_a_row(trained):
    printed = support.seqloom(
        "classify", trained["run"], "-", input="iron, zinc and tin\n\n" + "the " * 9000 + "owl crow wren"
    )
    assert printed.stdout == "metal\n\nbird\n", printed.stderr


def test_a_subset_of_the_labels_is_balanced_nested_and_seeded(tmp_path):
    config = topics(tmp_path, {"sort": SORT | {"label": "topic"}})
    rows = [{"text": row["text"], "topic": row["label"] if n % 8 else ""} for n, row in enumerate(topic_rows(240))]
    write_jsonl(tmp_path / "train.jsonl", rows)
    config["corpora"]["topics"] |= {"valid": None, "test": None}
    prepared = Prepared.open(seqloom.prepare(config)["prepared"])

    def chosen(labels, seed=1, task="sort"):
        specs = load_experiment(config, {"tasks.sort.labels": labels}).streams("sort")
        return {
            row
            for batch in training_streams(task, specs, prepared, seed)["rows"].epoch()
            for row in batch.rows_B.tolist()
        }

    assert Counter(rows[n]["topic"] for n in chosen(30)) == dict.fromkeys(support.TOPICS, 10)
    assert chosen(30) == chosen(30, task="other") != chosen(30, seed=2)
    assert chosen(30) < chosen(200) < chosen(None) == {n for n in range(240) if n % 8}
    counted = seqloom.plan(config, {"tasks.sort.labels": 30})["tasks"]["sort"]["rows"]
    assert (counted["read"], counted["kept"], counted["dropped"]) == (240, 30, {"unlabelled": 30, "label_hidden": 180})


@pytest.mark.parametrize(
    ("split", "labels", "task", "message"),
    [
        ("train", [None, None], {}, "has no labels"),
        ("train", ["a", "A"], {}, "differ only in letter case"),
        ("test", ["x", "y"], {}, "has labels such as 'y'"),
        ("valid", ["bird", "fruit"], {"labels": 999}, "has 240 labelled rows"),
        ("valid", [], {"backprop_tokens": 5, "bidirectional": True}, "in one direction"),
    ],
)
def test_labels_and_settings_that_cannot_work_are_explained(tmp_path, split, labels, task, message):
    config = topics(tmp_path, {"sort": SORT | task})
    write_jsonl(tmp_path / f"{split}.jsonl", [{"text": "owl", "label": label} for label in labels])
    with pytest.raises(seqloom.InputError, match=message):
        seqloom.train(config)
    assert not (tmp_path / "runs" / "topics").exists()


def test_a_stage_starts_from_the_one_before_which_is_trained_once(staged):
    frozen = seqloom.train(staged, {"stages.second.parts.reader.freeze": True})
    first, second = (model_weights(frozen["stages"][stage]) for stage in ("first", "second"))
    carried = {name: second[name] for name in second if not name.startswith("tasks.")}
    assert same_bits(carried, {name: first[name] for name in carried})
    assert {stage: plan["updates"] for stage, plan in seqloom.plan(staged)["stages"].items()} == {
        "first": 12,
        "second": 16,
    }

    tuned = seqloom.train(staged)
    assert (tuned["stages"]["first"]["run"], tuned["stages"]["first"]["resumed_from"]) == (
        frozen["stages"]["first"]["run"],
        12,
    )
    others = [seqloom.train(staged, [change]) for change in ("stages.first.train.updates=13", "stages.first=null")]
    forked = seqloom.train(staged, ["stages.first.train.updates=13"], resume=tuned["stages"]["first"]["run"])
    assert forked["stages"]["first"]["resumed_from"] == 12
    tables = [model_weights(result)["tables.reader.embedding.weight"] for result in (frozen, tuned, *others, forked)]
    assert not any(torch.equal(a, b) for n, a in enumerate(tables) for b in tables[:n])
    assert seqloom.compare(others[1]["run"], tuned["run"], metric="f1")["tasks"]["sort"]["runs"]["examples"] == 60


def test_one_command_resumes_across_stages(staged, tmp_path, monkeypatch):
    unbroken, update = seqloom.train(staged, {"output": tmp_path / "unbroken"}), Loop.update
    for broken in ("model", 8), ("sort", 13):
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr(Loop, "update", lambda loop, *at, broken=broken: 1 / 0 if at == broken else update(loop, *at))
            seqloom.train(staged)
    resumed = seqloom.train(staged)
    assert [stage["resumed_from"] for stage in resumed["stages"].values()] == [12, 10]
    assert same_bits(model_weights(resumed), model_weights(unbroken))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("stages.second.tasks=srot", "stages.second.tasks: unknown task 'srot'"),
        ("stages.first.parts.reader.freeze=true", "stages.first.parts.reader.freeze would keep random"),
        ("stages.second.train.select=model.loss", "stages.second.train.select"),
        ("tasks.sort.labels=999", "`labels` is 999"),
    ],
)
def test_a_fault_in_any_stage_shows_before_the_first_trains(staged, tmp_path, change, message):
    with pytest.raises(seqloom.InputError, match=message):
        seqloom.train(staged, [change])
    assert not (tmp_path / "runs" / "topics").exists()


def test_word_vectors_start_tables_and_paragraph_vectors(tmp_path):
    lines = [
        f"{word} {' '.join([str(value)] * 12)}" for word, value in [("Owl", 1), ("owl", 9), ("tin", -3), ("no", 7)]
    ]
    given = {"word_vectors": write_lines(tmp_path / "words.txt", lines)}
    tasks = {
        "sort": SORT | given | {"width": 12},
        "pv": support.PARAGRAPHS | given | {"variant": "joined", "learning_rate": 1e-12},
    }
    config = topics(tmp_path, tasks, updates=1, learning_rate=1e-12)
    result = seqloom.train(config)
    ids, weights = seqloom.load(result["run"]).vocabs["default"].encode(["owl tin"])[0].as_py(), model_weights(result)
    for name in (
        "tables.sort.encoder.embedding.weight",
        "tasks.pv.variants.dm_mean.inputs",
        "tasks.pv.variants.dbow.outputs",
    ):
        torch.testing.assert_close(weights[name][ids, :12], torch.tensor([[0.5], [-1.5]]).expand(2, 12) / 12**0.5)
    write_lines(tmp_path / "words.txt", lines[1:])
    assert seqloom.train(config)["run"] != result["run"]
    with pytest.raises(seqloom.ConfigError, match=r"tasks\.sort\.word_vectors has vectors of 12 numbers"):
        seqloom.train(config, ["tasks.sort.width=8"])


def test_a_saved_encoder_learns_other_classes(trained, tmp_path):
    config = topics(tmp_path, {"sort": SORT | {"encoder": "old"}}, updates=20, learning_rate=0.05)
    rows = [row | {"label": row["label"] == "bird"} for row in topic_rows(99)]
    config["corpora"] = {"topics": {"train": write_jsonl(tmp_path / "a.jsonl", rows)}}
    result = seqloom.train(config | {"parts": {"old": {"init_from": trained["run"], "freeze": True}}})
    assert seqloom.load(result["run"]).classify(["owl crow wren", "iron zinc tin"]) == ["true", "false"]


def test_a_classifier_of_vectors_needs_no_text(tmp_path):
    rows = [{"id": n, "v": [n % 2, 1 - n % 2], "label": n % 2} for n in range(60)]
    corpus = {"train": write_jsonl(tmp_path / "a.jsonl", rows), "valid": 0.2, "split_by": "id", "vectors": {"v": 2}}
    config = topics(tmp_path, {"sort": SORT | {"source": "v", "width": 8}}, updates=30, learning_rate=0.05)
    model = seqloom.load(seqloom.train(config | {"corpora": {"topics": corpus}})["run"])
    assert model.classify([[1, 0], None, [0, 1]]) == ["1", "", "0"]
    assert seqloom.evaluate(model, corpus["train"])["tasks"]["sort"]["metrics"]["files"]["accuracy"] == 1
    with pytest.raises(seqloom.ConfigError, match="does not generate text"):
        model.generate([[1, 0]])
