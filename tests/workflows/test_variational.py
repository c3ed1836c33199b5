"""The variational models, from files to the commands that use them."""

import json
from pathlib import Path

import pytest

import seqloom
import support
from seqloom.trainers.loop import Loop
from support import TOPICS, journal, model_weights, same_bits, topic_rows, topics, variational, write_jsonl, write_lines

FRUIT = set(TOPICS["fruit"].split())


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder, small = tmp_path_factory.mktemp("variational"), {"corpus": "topics", "width": 24, "dropout": 0.1}
    tasks = {
        "vae": small | {"objective": "sentence_vae", "latent": 4, "free_bits": 3, "right_to_left": True},
        "nvdm": small | {"objective": "nvdm", "latent": 8, "variant": "gsm"},
        "sort": small | {"objective": "ssvae", "labels": 9, "latent": 2, "free_bits": 0},
        "model": small | {"objective": "language_model", "right_to_left": True},
    }
    tasks = {name: task | {"batch": {"examples": 24}} for name, task in tasks.items()}
    return seqloom.train(topics(folder, tasks, updates=250, learning_rate=0.015))


@pytest.fixture(scope="module")
def model(trained):
    return seqloom.load(trained["run"])


def test_the_sentence_vae_uses_its_latent_and_scores_the_same_each_time(trained, model):
    scores = trained["tasks"]["vae"]["metrics"]["test"]
    assert scores["nll"] < scores["bound"] and 0.5 < scores["mutual_information"] < scores["kl"] + 0.3
    assert scores["active_units"] >= 2
    assert seqloom.evaluate(model, task="vae")["tasks"]["vae"]["metrics"]["test"] == pytest.approx(scores, rel=1e-5)
    assert "vae/valid/nll" not in journal(trained, "valid")[0].metrics
    logged = [record.metrics.get("vae/train/kl_weight") for record in journal(trained, "train")]
    weights = [weight for weight in logged if weight is not None]
    assert weights == sorted(weights) and weights[0] < 0.05 and weights[-1] == 1


def test_samples_and_the_line_between_two_sentences(model):
    texts = model.sample(300, seed=1)
    assert len(set(texts)) > 3 and texts[:20] == model.sample(20, seed=1) != model.sample(20, seed=2)
    ends = "apple pear fig plum lime fig pear apple", "owl crow wren gull lark owl wren crow"
    line = model.interpolate(*ends, steps=5)
    assert len(line) == 5 and [line[0], line[-1]] == model.generate(ends, beam=1)
    assert set(model.interpolate(ends[0], ends[0], steps=2)) == {line[0]}
    assert len(set(model.sample(5, task="model"))) == 5 and model.generate([""]) == [""]


@pytest.mark.parametrize("task", ["vae", "model"])
def test_impute_changes_nothing_but_the_marks(trained, task):
    text = "_ Apple, pear  _ _ fig_tree Zanzibar _.\n\nno  gaps\n_\n"
    printed = support.seqloom("impute", trained["run"], "-", "--task", task, input=text)
    first, empty, whole, alone = printed.stdout.splitlines()
    a, _, _, _, b, c, _, _, d = first.removesuffix(".").split(" ")
    assert (first, empty, whole) == (f"{a} Apple, pear  {b} {c} fig_tree Zanzibar {d}.", "", "no  gaps"), printed.stderr
    assert {a, b, c, d, alone} <= {word for row in topic_rows(99) for word in row["text"].split()}


def test_a_right_to_left_model_learns_what_comes_before(tmp_path):
    file = write_lines(tmp_path / "a.txt", ["a b c d e f g", "p q r"] * 20)
    task = {"objective": "language_model", "corpus": "pairs", "width": 16, "right_to_left": True, "max_tokens": 4}
    config = support.corpus_config(tmp_path, {"train": file}, {"size": 280}, task, tracking={"enabled": False})
    model = seqloom.load(seqloom.train(config, ["train.updates=150", "train.learning_rate=0.02"])["run"])
    assert model.generate(["r"]) == ["p q r"]
    assert model.impute(["? q r", "d ? ? g"], mark="?") == ["p q r", "d e f g"]


def test_classifiers_see_through_poor_imputation_and_not_through_none(trained, model, tmp_path, monkeypatch):
    file = write_jsonl(tmp_path / "a.jsonl", topic_rows(500, seed=3))
    judge = seqloom.load(trained["run"], task="model")
    [poor] = seqloom.adversarial(model, file, judge=judge, hide=0.6)["models"]
    assert min(poor["unigram_error"], poor["lstm_error"]) > 0.15 and poor["nll"] < poor["real_nll"]
    assert 0.03 < poor["word_accuracy"] < 0.3
    real = [model.vocabs["default"].encode([row["text"]])[0].as_py() for row in topic_rows(500, seed=3)]
    monkeypatch.setattr("seqloom.workflows.gaps.Imputer.tokens", lambda *_: real)
    [perfect] = seqloom.adversarial(model, file)["models"]
    assert (perfect["unigram_error"], perfect["lstm_error"], perfect["word_accuracy"]) == (0, 0, 1)


def test_topics_and_the_topics_of_documents(trained, model, tmp_path):
    listed = model.topics(task="nvdm", words=5)
    assert {frozenset(topic["words"]) for topic in listed} >= {frozenset(words.split()) for words in TOPICS.values()}
    file = write_lines(tmp_path / "a.txt", ["fig and pear, lime and plum", "", "zebra"])
    found = json.loads(support.seqloom("topics", trained["run"], file, "--task=nvdm", "--top=8", "--json").stdout)[
        "documents"
    ]
    assert set(listed[found[0][0]["topic"]]["words"]) == FRUIT and found[1:] == [[], []]
    assert sum(topic["weight"] for topic in found[0]) == pytest.approx(1)
    assert Path(trained["run"], "plots", "topics.nvdm.png").read_bytes()[:4] == b"\x89PNG"


def test_unknown_words_are_left_out_of_the_perplexity(model, tmp_path):
    def scores(*lines):
        found = seqloom.evaluate(model, write_lines(tmp_path / "a.txt", lines), task="nvdm")
        return found["tasks"]["nvdm"]["metrics"]["files"]

    clean, noisy = scores(*["fig pear the"] * 99), scores(*["fig zebra pear the"] * 99, *["zebra"] * 99)
    assert noisy["perplexity"] == pytest.approx(clean["perplexity"], rel=0.03) and noisy["empty"] == 0.5
    with pytest.raises(seqloom.DataError, match="None of the rows"):
        scores("zebra")


def test_default_topics_have_no_stop_words_marks_numbers_or_rare_words(tmp_path):
    config = topics(tmp_path, {"t": {"objective": "nvdm", "corpus": "topics", "latent": 2}}, updates=2)
    rows = [{"text": f"{row['text'].title()}, isn't it? 1993 x"} for row in topic_rows(60)] + [{"text": "zebra"}]
    config |= {"vocabs": {}, "corpora": {"topics": {"train": write_jsonl(tmp_path / "raw.jsonl", rows)}}}
    result = seqloom.train(config)
    assert set(seqloom.topics(result["run"], words=99)["topics"][0]["words"]) == set(" ".join(TOPICS.values()).split())
    assert result["tasks"]["t"]["metrics"]["train"].keys() == {"npmi", "diversity"}


def test_alternating_updates_leave_the_other_half_as_it_was(tmp_path):
    task = {"objective": "nvdm", "corpus": "topics", "latent": 2, "width": 4, "alternate": 3}
    config = topics(tmp_path, {"t": task | {"anneal": "none"}}, decay="constant", warmup=0)
    config["corpora"]["topics"] |= {"valid": None, "test": None}
    one, three, six = (model_weights(seqloom.train(config, {"train.updates": n})) for n in (1, 3, 6))
    decoder = {"tasks.t.decoder.weight", "tasks.t.decoder.bias"}
    assert {name for name in one if not one[name].equal(three[name])} == decoder
    assert {name for name in one if six[name].equal(three[name]) and not name.endswith("_V")} == decoder


def test_the_ssvae_classifies_and_writes_text_of_a_class(trained, model, tmp_path):
    task = trained["tasks"]["sort"]
    assert task["rows"]["dropped"] == {"labelled": 9} and task["epochs"] == 25
    assert min(task["metrics"]["test"][name] for name in ("accuracy", "decoder_accuracy")) > 0.9
    assert model.classify(["fig pear plum", "", "zebra"], task="sort")[:2] == ["fruit", ""]
    words = support.seqloom("sample", trained["run"], "--task=sort", "--label=FRUIT", "-n", 30).stdout.split()
    assert sum(word in FRUIT for word in words) > 5 * sum(word in TOPICS["metal"].split() for word in words) + 50
    rows = [{"text": "fig pear plum", "label": "fruit"}, {"text": "zebra", "label": "beast"}]
    scores = seqloom.evaluate(model, write_jsonl(tmp_path / "a.jsonl", rows), task="sort")["tasks"]["sort"]["metrics"]
    assert (scores["files"]["accuracy"], scores["files"]["decoder_accuracy"]) == (0.5, 1)


def test_unlabelled_rows_come_from_one_corpus_or_two(tmp_path):
    config = topics(tmp_path, {"t": {"objective": "ssvae", "corpus": "topics"}}, epochs=1)
    with pytest.raises(seqloom.DataError, match="every training row of corpus 'topics' has a label"):
        seqloom.plan(config)
    with pytest.raises(seqloom.ConfigError, match=r"tasks\.t\.unlabelled: unknown corpus 'more'"):
        seqloom.plan(config, ["tasks.t.unlabelled=more"])
    config["corpora"]["more"] = {"train": write_lines(tmp_path / "more.txt", ["owl"] * 100)}
    for overrides, kept in (["labels=40"], 200), (["unlabelled=more"], 100), (["labels=40", "unlabelled=more"], 300):
        assert seqloom.plan(config, [f"tasks.t.{key}" for key in overrides])["tasks"]["t"]["rows"]["kept"] == kept


def test_a_mixture_that_shares_parts_resumes_to_the_same_bits(tmp_path, monkeypatch):
    config = variational(tmp_path)
    whole, update = seqloom.train(config, {"output": tmp_path / "whole"}), Loop.update
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Loop, "update", lambda loop, task, n: update(loop, task, n) if n < 23 else 1 / 0)
        seqloom.train(config)
    resumed = seqloom.train(config)
    assert resumed["resumed_from"] == 20 and same_bits(model_weights(whole), model_weights(resumed))
    assert resumed["tasks"] == whole["tasks"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.topics(), "Task 'vae' has no topics"),
        (lambda model: model.sample(task="nvdm"), "cannot write text"),
        (lambda model: model.sample(label="fruit"), "Only an ssvae"),
        (lambda model: model.sample(task="sort", label="fruits"), "no class 'fruits'.*fruit"),
        (lambda model: model.interpolate("a", "b", task="model"), "Pick a sentence_vae"),
        (lambda model: model.interpolate("a", "b", steps=1), "counts both ends"),
        (lambda model: model.impute(["_"], task="sort"), "cannot fill gaps"),
        (lambda model: model.impute(["_ " * 1025]), "limit is 1,024"),
        (lambda model: model.impute(["_"], mark=""), "The mark is"),
    ],
)
def test_what_a_task_cannot_do_is_refused(model, call, message):
    with pytest.raises(seqloom.InputError, match=message):
        call(model)
