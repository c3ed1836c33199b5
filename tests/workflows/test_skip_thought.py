"""Skip-Thought's triples, its ranking, and vocabulary expansion."""

import gzip

import numpy as np
import pytest
import torch

import seqloom
from seqloom.infra.places import Place
from seqloom.pipelines.readers import text as reading
from seqloom.pipelines.readers.word_vectors import read_word_vectors
from seqloom.shards.manifest import Prepared
from seqloom.trainers.collate import collate
from seqloom.trainers.stream import training_streams
from seqloom.workflows.experiment import load_experiment
from support import corpus_config, model_weights, saved, story, write_jsonl, write_lines

THINK = {"objective": "skip_thought", "corpus": "pairs", "width": 32, "embedding_width": 8, "dropout": 0}


def triples(config):
    prepared = Prepared.open(seqloom.prepare(config)["prepared"])
    stream = training_streams("t", load_experiment(config).streams("t"), prepared, 1)["rows"]
    vocabs, found = prepared.vocabularies(["default"]), []
    for batch in (collate(stream, examples, vocabs, torch.device("cpu")) for examples in stream.epoch()):
        sides = (
            [vocabs["default"].decode(ids[:-1].tolist()) for ids in batch[r].rows()]
            for r in ("previous", "source", "next")
        )
        found += map(" ".join, zip(*sides, strict=True))
    return sorted(found), stream.census()


def test_triples_cross_neither_documents_nor_gaps(tmp_path):
    saved(tmp_path, "books/1.txt", "One. Two. Three.\n\nFour.")
    saved(tmp_path, "books/2.txt", "Five. Six. Seven.")
    found, census = triples(corpus_config(tmp_path, {"train": str(tmp_path / "books"), "format": "prose"}, task=THINK))
    assert found == ["Five. Six. Seven.", "One. Two. Three.", "Two. Three. Four."]
    assert (census.read, census.kept, census.dropped, census.tokens) == (7, 3, {"no_neighbour": 4}, 12)

    rows = [
        {"text": text.strip(), "book": book.strip()}
        for text, book in zip("abcde fghijklmn", "111222222233   ", strict=True)
    ]
    table = {"train": write_jsonl(tmp_path / "a.jsonl", rows)}
    assert triples(corpus_config(tmp_path, table | {"document": "book"}, task=THINK))[0] == ["a b c", "f g h", "g h i"]
    with pytest.raises(seqloom.DataError, match="format: prose"):
        seqloom.plan(corpus_config(tmp_path, table, task=THINK))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("think")
    shuffled = np.random.default_rng(0).permutation(story(1, 202, seed=3)).tolist()
    splits = {"train": story(30, 40), "valid": shuffled, "test": story(4, 52, seed=2)}
    corpus = {split: write_jsonl(folder / f"{split}.jsonl", rows) for split, rows in splits.items()} | {
        "document": "book"
    }
    train = {"updates": 200, "learning_rate": 0.02, "device": "cpu", "validate_every": 999}
    config = corpus_config(folder, corpus, task=THINK, train=train, tracking={"enabled": False}, vocabs={})
    return seqloom.train(config)


def test_the_true_next_sentence_is_ranked_first_and_a_random_one_is_not(trained):
    metrics = trained["tasks"]["t"]["metrics"]
    assert metrics["test"]["accuracy"] > 0.5 and metrics["valid"]["accuracy"] < 0.17


def test_expansion_maps_new_words_as_it_maps_known_ones(trained, tmp_path):
    model, table = seqloom.load(trained["run"]), model_weights(trained)["tables.t.encoder.embedding.weight"].numpy()
    vocab, rotated = model.vocabs["skip_thought"], table @ np.random.default_rng(0).normal(size=(8, 8))
    vectors = {vocab.decode([n]): rotated[n] for n in range(4, vocab.size)}
    vectors |= {"Raven": vectors["crow"], "raven": vectors["tin"], "New_York": vectors["tin"], "steel": vectors["iron"]}
    file = write_lines(tmp_path / "w.txt", [f"{word} {' '.join(map(str, vector))}" for word, vector in vectors.items()])
    report = seqloom.expand(model, file, tmp_path / "wide")
    wide, same = seqloom.load(tmp_path / "wide"), model.embed(["crow so iron"])
    assert (report["shared"], report["added"]) == (16, 2)
    np.testing.assert_allclose(wide.embed(["RAVEN so steel"]), same, atol=1e-4)
    assert np.array_equal(wide.embed(["crow so iron"]), same) and not np.allclose(
        model.embed(["raven so steel"]), same, atol=0.1
    )
    rows = write_jsonl(tmp_path / "a.jsonl", [*story(1, 12), {"text": "raven", "book": "0.0"}])
    before, after = (seqloom.evaluate(each, rows, reading=["document=book"]) for each in (model, wide))
    assert after == before


ROWS = {"dog": [1.0, -2.5], "caf\u00e9\u00a0x": [0.0, 32.0], "1": [10.0, 0.25]}
BINARY = b"3 2\n" + b"".join(f"{word} ".encode() + np.array(v, "<f4").tobytes() + b"\n" for word, v in ROWS.items())
TEXT = "".join(f"{word} {a} {b} \n" for word, (a, b) in ROWS.items())


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.bin", BINARY),
        ("a.BIN.gz", gzip.compress(BINARY)),
        ("a.vec", f"3 2\n{TEXT}"),
        ("glove.txt", "\ufeff" + TEXT.replace("\n", "\r\n\r\n").replace(" ", "\t")),
    ],
    ids=range(4),
)
def test_word_vector_files_read_alike(tmp_path, monkeypatch, name, content):
    monkeypatch.setattr(reading, "BLOCK_BYTES", 7)
    assert {word: v.tolist() for word, v in read_word_vectors(Place.of(saved(tmp_path, name, content)))} == ROWS


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.bin", BINARY[:-4], "promises 3 vectors"),
        ("a.bin", TEXT, "not in word2vec's binary format"),
        ("a.txt", BINARY, r"a\.txt:2: .* end its name in \.bin"),
        ("a.txt", f"{TEXT}cat 1\n", r"a\.txt:4: expected a word and then 2 numbers"),
        ("a.txt", f"{TEXT}cat 1 2 3\n", r"a\.txt:4: expected"),
        ("a.txt", f"{TEXT}cat 1 nan\n", "not finite"),
        ("a.txt", "\n", "has no word vectors"),
    ],
    ids=range(7),
)
def test_damaged_word_vector_files_are_explained(tmp_path, name, content, message):
    with pytest.raises(seqloom.DataError, match=message):
        list(read_word_vectors(Place.of(saved(tmp_path, name, content))))
