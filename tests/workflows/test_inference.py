import json
import math
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import sacrebleu

import seqloom
import support
from support import pairs, write_jsonl, write_lines

ENGLISH, GERMAN = map(list, zip(*pairs(40, seed=9), strict=True))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    config = support.mixture(tmp_path_factory.mktemp("trained"), rows=1000)
    wider = {"parts.english.width": 48, "parts.german.width": 48, "tasks.translate.batch.examples": 32}
    return seqloom.train(config, wider | {"train.updates": 500, "train.learning_rate": 0.01})


def test_the_model_has_learnt_to_translate(trained):
    outputs = seqloom.load(trained["run"]).generate(ENGLISH)
    assert sum(map(str.__eq__, outputs, GERMAN)) >= 34


def test_evaluate_repeats_the_scores_of_training(trained):
    scores = seqloom.evaluate(trained["run"])["tasks"]
    assert scores == {name: {"metrics": task["metrics"]} for name, task in trained["tasks"].items()}


def test_scores_on_other_files_match_sacrebleu_and_the_token_count(trained, tmp_path):
    references = [f"{text} Unbekannt." if n % 3 else text for n, text in enumerate(GERMAN)]
    files = {"en": write_lines(tmp_path / "en", ENGLISH), "de": write_lines(tmp_path / "de", references)}
    scores = seqloom.evaluate(trained["run"], files)["tasks"]["translate"]["metrics"]["files"]
    outputs = seqloom.generate(trained["run"], files["en"])
    assert 10 < scores["bleu"] == sacrebleu.corpus_bleu(outputs, [references]).score < 90
    predicted = sum(len(text.split()) + 1 for text in references)
    assert scores["perplexity"] == pytest.approx(math.exp(scores["nll"] * 40 / predicted))
    table = write_jsonl(tmp_path / "a.jsonl", [{"en": e, "de": d} for e, d in zip(ENGLISH, references, strict=True)])
    printed = support.seqloom("evaluate", trained["run"], table, "--json").stdout
    assert json.loads(printed)["tasks"]["translate"]["metrics"]["files"] == pytest.approx(scores)


def test_generate_prints_one_line_a_row_in_order(trained):
    texts = [ENGLISH[0], "", ENGLISH[1], "  ", "never seen\u2028words"]
    expected = seqloom.load(trained["run"]).generate(texts, beam=2)
    printed = support.seqloom("generate", trained["run"], "-", "--beam", 2, input="\n".join(texts))
    assert printed.stdout.split("\n") == [*expected, ""]
    assert [bool(line) for line in expected] == [True, False, True, False, True]


def test_a_model_reads_every_format_that_a_corpus_can_have(trained, tmp_path):
    model, texts = seqloom.load(trained["run"]), ENGLISH[:3]
    table = "Pairs\n\nEN;de\n" + "".join(f"{en};{de}\n" for en, de in zip(texts, GERMAN, strict=False))
    for n, text in enumerate(texts):
        support.saved(tmp_path, f"labelled/{n // 2}/{n}.txt", text)
    trees = "".join(f"(S {' '.join(f'(X {word})' for word in text.split())})\n" for text in texts)
    files = [
        (support.saved(tmp_path, "a.csv", table.encode("utf-16")), {"encoding": "utf-16"}),
        (support.saved(tmp_path, "a.json", json.dumps([{"en": text} for text in texts])), {}),
        (support.saved(tmp_path, "a.trees", trees), {}),
        (support.saved(tmp_path, "a.txt", "\n\n".join(texts)), ["format=prose"]),
        (tmp_path / "labelled", {}),
    ]
    assert [seqloom.generate(model, file, reading=reading) for file, reading in files] == [model.generate(texts)] * 5
    scores = seqloom.evaluate(model, files[0][0], reading=files[0][1])["tasks"]["translate"]["metrics"]["files"]
    assert scores["accuracy"] == sum(map(str.__eq__, model.generate(texts), GERMAN)) / 3
    piped = support.seqloom("generate", trained["run"], "-", "--read", "format=json", input=files[1][0].read_text())
    assert piped.stdout.splitlines() == model.generate(texts)
    with pytest.raises(seqloom.DataError, match=r"b\.jsonl:2: not valid JSON.*each line\.$"):
        seqloom.generate(model, support.saved(tmp_path, "b.jsonl", '{"en": "one"}\n{'))


@pytest.mark.parametrize(("task", "width"), [("translate", 48), ("rebuild", 48), ("model", 48)])
def test_embed_writes_each_rows_own_vector(trained, tmp_path, task, width):
    texts = [*ENGLISH[:9], ""]
    report = seqloom.embed(trained["run"], write_lines(tmp_path / "in.txt", texts), tmp_path / "o.parquet", task=task)
    table, model = pq.read_table(tmp_path / "o.parquet"), seqloom.load(trained["run"], task=task)
    assert (report["rows"], report["dimensions"], table["text"].to_pylist()) == (10, width, texts)
    np.testing.assert_allclose(table["vector"].to_pylist(), [model.embed([text])[0] for text in texts], atol=1e-5)
    assert model.embed([]).shape == (0, width)


def test_bad_requests_are_refused_and_write_nothing(trained, tmp_path):
    model = seqloom.load(trained["run"])
    with pytest.raises(seqloom.ConfigError, match="Did you mean 'rebuild'"):
        model.embed(["one"], task="rebiuld")
    with pytest.raises(seqloom.ConfigError, match="list of strings"):
        model.generate("one two")
    with pytest.raises(seqloom.DataError, match="the limit is 8,192"):
        model.generate(["one " * 9000])
    with pytest.raises(seqloom.DataError, match="unknown column 'en'"):
        seqloom.embed(model, write_jsonl(tmp_path / "a.jsonl", [{"body": "one"}]), tmp_path / "o.parquet")
    assert [path.name for path in tmp_path.iterdir()] == ["a.jsonl"]


def test_prepared_shards_train_and_a_moved_model_loads_without_beam_ray_or_mlflow(config, tmp_path):
    seqloom.prepare(config)
    for source in tmp_path.glob("*.en"):
        source.unlink()
    shutil.move(config["output"], tmp_path / "elsewhere")
    script = f"""
import shutil, sys
sys.modules.update(apache_beam=None, ray=None, mlflow=None)
import seqloom
run = seqloom.train({config!r}, prepared="elsewhere")["run"]
shutil.move(run + "/model", "moved")
shutil.rmtree("elsewhere")
print(seqloom.load("moved").embed(["one two"]).shape)
"""
    finished = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert finished.stdout == "(1, 16)\n", finished.stderr
    files = {path.name for path in Path(tmp_path, "moved").rglob("*.*")} - {"python_env.yaml", "requirements.txt"}
    assert {Path(name).suffix for name in files} == {".json", ".safetensors"}
