"""What each format wrote still opens. tests/stored/format-N is never made again: what is new adds a folder."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import seqloom
from seqloom.workflows.runs import Run


@pytest.fixture(params=sorted(Path(__file__).parents[1].glob("stored/format-*")), ids=lambda path: path.name)
def stored(request, tmp_path):
    folder = shutil.copytree(request.param, tmp_path / "stored")
    [run] = (folder / "output" / "stored").iterdir()
    return folder, run, json.loads((folder / "expected.json").read_text())


def test_a_stored_model_gives_the_same_outputs(stored):
    _, run, expected = stored
    model = seqloom.load(run, device="cpu")
    assert model.generate(expected["texts"]) == expected["outputs"]
    np.testing.assert_allclose(model.embed(expected["texts"]), expected["vectors"], atol=1e-4)
    for task, vectors in expected.get("other_vectors", {}).items():
        np.testing.assert_allclose(model.embed(expected["texts"], task=task), vectors, atol=1e-4)
    for task, words in expected.get("topics", {}).items():
        assert [topic["words"] for topic in model.topics(task=task, words=2)] == words
    for task, labels in expected.get("labels", {}).items():
        assert model.classify(expected["texts"], task=task) == labels


def test_stored_shards_give_the_same_scores(stored):
    _, run, _ = stored
    then = json.loads((run / "result.json").read_text())["tasks"]
    for name, task in seqloom.evaluate(seqloom.load(run, device="cpu"))["tasks"].items():
        assert task["metrics"]["valid"] == pytest.approx(then[name]["metrics"]["valid"], rel=1e-4)


def test_stored_labels_images_vectors_and_vocabularies_keep_their_meaning():
    [run] = Path(__file__).parents[1].glob("stored/format-1-columns/output/stored/*")
    prepared = Run.open(run).prepared()
    rows = prepared.rows("pairs", "valid")
    words = np.array([len(text.split()) for text in rows.texts("en@")])
    assert rows.texts("#label") == [f"{count:02}" for count in words]
    assert (rows.numbers("size#vector", np.arange(len(rows))) == np.stack([words, -words], axis=1)).all()
    assert (rows.numbers("photo#image", np.arange(len(rows))) == np.tile(words[:, None] * [1, 2, 3], 4)).all()
    given, fitted = prepared.vocabularies(["default", "words"]).values()
    assert (given.size, given.unknown, given.pad, given.start, given.end) == (13, 0, 9, 11, 12)
    assert (fitted.size, fitted.decode(fitted.encode(["Acht eins acht"])[0].as_py())) == (11, "eins")


def test_a_stored_checkpoint_trains_on(stored):
    folder, run, _ = stored
    then = json.loads((run / "result.json").read_text())
    now = seqloom.train(folder / "config.yaml", ["train.updates=330"], resume=run)
    assert (now["resumed_from"], now["tasks"]["translate"]["updates"]) == (then["updates"], 330)
    losses = [result["tasks"]["translate"]["metrics"]["valid"]["loss"] for result in (then, now)]
    assert losses[1] <= losses[0] * (1 + 1e-4)  # the stored weights may stay the best, and processors round differently
