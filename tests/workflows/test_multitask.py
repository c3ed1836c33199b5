"""Captions, parsing and half-sentence skip-thought, from files to scores."""

import random
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import sacrebleu
from PIL import Image

import seqloom
import support
from seqloom.workflows.experiment import load_experiment
from support import write_jsonl, write_lines

COLOURS = {"red": (220, 0, 0), "green": (0, 220, 0), "blue": (0, 0, 220), "white": (255, 255, 255)}


@pytest.fixture(scope="module")
def captioned(tmp_path_factory):
    folder, rng, rows = tmp_path_factory.mktemp("captions"), random.Random(0), []
    (folder / "photos").mkdir()
    for n, (name, colour) in enumerate(list(COLOURS.items()) * 15):
        pixel = tuple(abs(channel - rng.randrange(35)) for channel in colour)
        Image.new("RGB", (9, 9), pixel).save(folder / "photos" / f"{n}.png")
        same = {"image": f"{n}.png", "features": [channel / 255 for channel in pixel]}
        rows += [same | {"text": text} for text in (f"a {name} square is here", f"a {name} square , {name} all over")]
    corpus = {"train": write_jsonl(folder / "rows.jsonl", rows), "valid": 0.25, "image_size": 8}
    corpus |= {"images": {"image": str(folder / "photos")}, "vectors": {"features": 3}}
    task = {"objective": "seq2seq", "corpus": "pairs", "target": "text", "decoder": "d", "width": 16, "dropout": 0}
    config = support.corpus_config(folder, corpus, parts={"d": {"width": 24, "dropout": 0, "attention": True}})
    config["tasks"] = {source: task | {"source": source, "batch": {"examples": 16}} for source in ("image", "features")}
    config |= {"train": {"updates": 90, "learning_rate": 0.02}, "tracking": {"enabled": False}}
    return folder, config, seqloom.train(config)


@pytest.mark.parametrize("task", ["image", "features"])
def test_captions_depend_on_their_source_and_are_scored_against_all_its_references(captioned, task):
    result = captioned[2]
    scores = result["tasks"][task]["metrics"]["valid"]
    shuffled = seqloom.evaluate(result["run"], task=task, shuffle_sources=True)["tasks"][task]["metrics"]["valid"]
    assert shuffled["perplexity"] > 1.3 * scores["perplexity"]
    saved = pq.read_table(Path(result["run"], "outputs", f"{task}.valid.parquet")).to_pydict()
    assert {len(references) for references in saved["references"]} == {2}
    assert scores["bleu"] == sacrebleu.corpus_bleu(saved["output"], list(zip(*saved["references"], strict=True))).score
    assert scores["accuracy"] == 1


def test_images_and_vectors_reach_a_model_in_every_way(captioned, tmp_path):
    folder, _, result = captioned
    model, photos = seqloom.load(result["run"]), folder / "photos"
    outputs = model.generate([photos / "2.png", "", (photos / "0.png").read_bytes()])
    assert [output.split()[1:2] for output in outputs] == [["blue"], [], ["red"]]
    names = write_lines(tmp_path / "names.txt", ["2.png", "", "0.png"])
    assert seqloom.generate(model, names, images=photos) == outputs
    assert seqloom.generate(model, photos / "[02].png") == outputs[::-2]
    vectors = write_jsonl(tmp_path / "v.jsonl", [{"features": [0, 0.8, 0.1]}, {"features": None}])
    assert [text.split()[1:2] for text in seqloom.generate(model, vectors, task="features")] == [["green"], []]
    assert seqloom.embed(model, names, tmp_path / "v.parquet", images=photos)["rows"] == 3
    scores = seqloom.evaluate(model, folder / "rows.jsonl", images=photos)["tasks"]["image"]["metrics"]["files"]
    assert scores["accuracy"] == 1
    with pytest.raises(seqloom.DataError, match=r"'nobody\.png'"):
        seqloom.generate(model, write_lines(tmp_path / "names.txt", ["nobody.png"]), images=photos)
    with pytest.raises(seqloom.DataError, match="a vector of 3 finite numbers"):
        model.generate([[1, np.nan, 0]], task="features")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (
            [
                "parts.e.kind=conv",
                "tasks.features.encoder=e",
                "tasks.features.width=null",
                "tasks.features.dropout=null",
            ],
            "reads one column of images",
        ),
        (["parts.d={kind: conv}"], "which only encodes"),
        (["tasks.image.target=features"], "reads 'features' as text"),
        (["tasks.image=null", "corpora.pairs.images=null"], "held out separately, and leak"),
    ],
)
def test_a_part_and_a_column_that_do_not_fit_are_refused(captioned, overrides, message):
    with pytest.raises(seqloom.ConfigError, match=message):
        load_experiment(captioned[1], overrides)


def test_a_parser_is_scored_by_bracket_f1(tmp_path):
    rng = random.Random(0)

    def noun_phrase():
        return rng.choice(["(NP (PRP she))", "(NP (DT the) (NN dog))", "(NP (DT a) (JJ red) (NN ball))"])

    trees = [f"( (S {noun_phrase()} (VP (VBZ sees) {noun_phrase()}) (. .)) )" for _ in range(80)]
    corpus = dict.fromkeys(("train", "valid"), write_lines(tmp_path / "a.trees", trees))
    task = {"objective": "seq2seq", "corpus": "pairs", "target": "tree", "kind": "transformer", "width": 32}
    config = support.corpus_config(tmp_path, corpus, task=task | {"layers": 1, "dropout": 0, "batch": {"examples": 16}})
    config |= {"tracking": {"enabled": False}}
    early, late = (seqloom.train(config, {"train.updates": n})["tasks"]["t"]["metrics"]["valid"] for n in (1, 150))
    assert (next(iter(late)), late["f1"], late["well_formed"]) == ("f1", 1, 1)
    assert early["f1"] < 0.5
    assert early["well_formed"] == 0


def test_half_skip_thought_learns_the_second_half_from_the_first(tmp_path):
    file = write_lines(tmp_path / "a.txt", ["a b c d e", "f g h i", "j"] * 8)
    task = {"objective": "half_skip_thought", "corpus": "pairs", "width": 16, "dropout": 0}
    config = support.corpus_config(tmp_path, {"train": file}, task=task, tracking={"enabled": False})
    result = seqloom.train(config, ["train.updates=60", "train.learning_rate=0.03"])
    assert result["tasks"]["t"]["tokens"] == 60 * 8 * (3 + 3 + 1)
    assert seqloom.load(result["run"]).generate(["a b c", "f g", "j"]) == ["d e", "h i", ""]


def test_every_example_config_loads(monkeypatch):
    monkeypatch.setenv("SEQLOOM_DATA", "/corpora")
    experiments = list(map(load_experiment, Path(__file__).parents[2].glob("examples/*.yaml")))
    assert len({experiment.name for experiment in experiments}) == len(experiments) > 8
