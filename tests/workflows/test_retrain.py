"""`retrain`, `rollback` and registered models, on a real SQLite registry."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from fault_drill import Drill

import seqloom
import support
from seqloom.infra.places import Place
from seqloom.infra.registry import Registry, client_of
from seqloom.infra.tracking import Store
from seqloom.workflows import candidate
from support import PARAGRAPHS, model_weights, same_bits, topic_rows, topics, write_jsonl

SORT = {"objective": "classifier", "corpus": "topics", "width": 16, "batch": {"examples": 16}}
LANGUAGE = {"objective": "language_model", "corpus": "topics", "width": 16, "batch": {"examples": 16}}
STILL = {"train.learning_rate": 1e-12, "train.updates": 1}
"""A candidate that is its first weights."""


@pytest.fixture(scope="module")
def empty_store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("store")
    client_of(Store.find(None, Place.of(folder)))
    return folder / "mlflow.db"


@pytest.fixture
def nightly(tmp_path, empty_store, monkeypatch):
    """A classifier on every file train*.jsonl, with `runs` in the working folder."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").mkdir()
    shutil.copy(empty_store, tmp_path / "runs")
    config = topics(tmp_path, {"sort": SORT}, updates=40, learning_rate=0.02) | {"tracking": {}}
    config["corpora"]["topics"]["train"] = str(tmp_path / "train*.jsonl")
    return config


def champion():
    return seqloom.load("models:/topics@champion")


def test_nights_of_new_files_no_change_bad_labels_and_a_rollback(nightly, tmp_path):
    nightly["retrain"] = {"keep": 1}
    first = seqloom.retrain(nightly)
    assert (first["outcome"], first["champion"], first["parent"]) == ("promoted", 1, None)
    assert seqloom.retrain(nightly, ["train.threads=2"]) == {"outcome": "unchanged", "model": "topics", "last": first}
    first_weights = model_weights(first)

    write_jsonl(tmp_path / "train2.jsonl", topic_rows(50, seed=2))
    second = seqloom.retrain(nightly)
    assert (second["outcome"], second["parent"], second["weights_carried"]) == ("promoted", 1, 1)
    assert [Path(file).name for file in second["new_files"]] == ["train2.jsonl"]
    assert second["shards"] == {"built": 1, "reused": 3}
    assert not Path(first["run"]).exists()

    write_jsonl(tmp_path / "train3.jsonl", [row | {"label": "bird"} for row in topic_rows(3000, seed=3)])
    finished = support.seqloom("retrain", support.save(nightly, tmp_path))
    assert finished.returncode == 0 and "train3.jsonl" in finished.stdout and "train2" not in finished.stdout
    assert finished.stdout.splitlines()[-1].startswith("rejected: version 3, since it fails the gate on sort.accuracy")
    [gate] = seqloom.retrain(nightly)["last"]["gates"]
    scored = seqloom.evaluate("models:/topics/2")["tasks"]["sort"]["metrics"]["valid"]["accuracy"]
    assert gate["champion"] == scored > gate["candidate"]
    assert same_bits(champion().network.tensors(), model_weights(second))

    assert seqloom.rollback("topics") == {"model": "topics", "champion": 1, "was": 2}
    assert seqloom.retrain(nightly)["outcome"] == "unchanged"
    assert same_bits(champion().network.tensors(), first_weights)  # from the registry, since its run is gone
    with pytest.raises(seqloom.InputError, match="had no champion before it"):
        seqloom.rollback(nightly)
    assert seqloom.rollback(nightly, to=3)["champion"] == 3


def test_new_words_and_labels_keep_what_the_champion_knew_of_the_old(nightly, tmp_path):
    nightly["tasks"] |= {"model": LANGUAGE, "paragraphs": PARAGRAPHS}
    nightly["tasks"]["bags"] = {"objective": "nvdm", "corpus": "topics", "latent": 2, "width": 8}
    seqloom.retrain(nightly)
    old, texts = champion(), ["apple of the fig", "zinc and tin", "a crow"]
    write_jsonl(tmp_path / "train2.jsonl", [{"text": "ant bee wasp ant", "label": "bug"}] * 200)
    result = seqloom.retrain(nightly, STILL | {"retrain.gate": {"model.loss": 99}})
    assert (result["refitted"], result["new_labels"]) == (["default"], {"sort": ["bug"]})
    new = champion()
    assert new.vocabs["default"].tokens()[4] == "ant" != old.vocabs["default"].tokens()[4]
    for task in ("sort", "model", "bags"):
        assert new.embed(texts, task=task) == pytest.approx(old.embed(texts, task=task), abs=1e-5)
    for before, after in zip(*(m.classify(texts, probabilities=True) for m in (old, new)), strict=True):
        rest = 1 - after["probabilities"].pop("bug")
        assert {k: p / rest for k, p in after["probabilities"].items()} == pytest.approx(before["probabilities"], 1e-3)


def test_a_fresh_start_a_margin_a_second_copy_and_an_alias_that_moves_meanwhile(nightly, tmp_path, monkeypatch):
    seqloom.retrain(nightly)
    result = seqloom.retrain(nightly, STILL | {"retrain.start": "scratch", "retrain.gate.sort.accuracy": 1})
    [gate] = result["gates"]
    assert gate["candidate"] < gate["champion"] and result["outcome"] == "promoted"
    plain = seqloom.train(nightly, STILL | {"output": tmp_path / "plain", "tracking.enabled": False})
    assert same_bits(model_weights(result), model_weights(plain))

    judge = candidate.judge

    def meddle(*arguments):
        with pytest.raises(seqloom.InputError, match="Another process is retraining"):
            seqloom.retrain(nightly)
        seqloom.rollback(nightly)
        return judge(*arguments)

    monkeypatch.setattr(candidate, "judge", meddle)
    result = seqloom.retrain(nightly, STILL | {"seed": 2})
    assert (result["outcome"], result["parent"], result["champion"]) == ("rejected", 2, 1)


def test_stages_on_s3_retrain_and_the_champion_serves_wherever_a_model_does(nightly, tmp_path, bucket):
    nightly["tasks"] = {"sort": SORT | {"encoder": "reader"}, "model": LANGUAGE | {"decoder": "reader"}}
    for task in nightly["tasks"].values():
        del task["width"]
    staged = nightly | {"parts": {"reader": {"width": 16}}, "output": str(bucket / "runs")}
    staged["stages"] = {"first": {"tasks": "model"}, "last": {"tasks": "sort"}}
    seqloom.retrain(staged)
    before = champion().network.tensors()
    assert seqloom.retrain(staged, STILL)["version"] == 2
    torch.testing.assert_close(champion().network.tensors(), before)

    uri = "models:/topics@champion"
    exported = seqloom.export(uri, tmp_path / "exported", task="sort")["model"]
    assert same_bits(seqloom.load(exported).network.tensors(), champion().network.tensors())
    assert seqloom.compare(uri, "models:/topics/1")
    reusing = nightly | {"parts": {"reader": {"init_from": uri, "freeze": True}}, "tracking": {"enabled": False}}
    weights = model_weights(seqloom.train(reusing, ["tasks.model=null", "train.updates=2"]))
    shared = [name for name in weights if name.startswith("parts.reader")]
    torch.testing.assert_close({n: weights[n] for n in shared}, {n: before[n] for n in shared})
    registry = Registry(Store.find(None, Place.of("runs")), "topics")
    lineage = registry.note(version := registry.champion(), f"lineage/{version.tags['seqloom.attempt']}.json")
    assert lineage["parent"] == 1 and lineage["rows"]["topics"]["train"] == 240
    assert "train.jsonl" in json.dumps(lineage["files"])
    for wrong, message in ("models:/topic@champion", "'topics'"), ("models:/topics/9", "no version 9"):
        with pytest.raises(seqloom.InputError, match=message):
            seqloom.load(wrong)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("corpora.topics.valid=null", "Add `valid`"),
        ("retrain.gate.sort.acuracy=0", "sort.accuracy"),
        ("tracking.enabled=false", "keeps its models in MLflow"),
    ],
)
def test_a_config_that_cannot_be_judged_is_refused_before_any_work(nightly, tmp_path, override, message):
    with pytest.raises(seqloom.InputError, match=message):
        seqloom.retrain(nightly, [override])
    assert not (tmp_path / "runs" / "shard.cache").exists()


def test_the_fault_drill_in_short(tmp_path):
    drill = Drill(tmp_path, updates=30)
    outcomes = (drill.trial(["prepare", "checkpoint", "promotion"], workers=1) for _ in range(3))
    assert next(passed for passed in outcomes if passed is not None), (tmp_path / "log").read_text()
