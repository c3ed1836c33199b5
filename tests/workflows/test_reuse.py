"""`init_from`, `export`, ensembles, sampling and plug-ins."""

import shutil
from pathlib import Path

import pytest
import torch

import seqloom
import support
from seqloom.workflows.experiment import load_experiment
from support import TRANSFORMER, TRANSLATE, model_weights, same_bits, write_lines

TEXTS = [english for english, _ in support.pairs(12, seed=9)]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    config = support.mixture(tmp_path_factory.mktemp("saved"))
    config["parts"]["english"] |= {"embedding_table": "joint", "width": 24, "embedding_width": 16}
    config["parts"]["german"] = TRANSFORMER | {"embedding_table": "joint"}
    return config, seqloom.train(config, ["train.updates=60"])


def test_frozen_parts_keep_their_bits_and_their_vocabulary_while_the_rest_trains(trained, tmp_path):
    saved, config = model_weights(trained[1]), support.mixture(tmp_path)
    write_lines(tmp_path / "train.en", ["nine ten"] * 150)
    config["parts"] |= {"source": {"init_from": {"model": trained[1]["run"], "part": "english"}, "freeze": True}}
    config["tasks"] = {"translate": config["tasks"]["translate"] | {"encoder": "source"}}
    frozen, free = (seqloom.train(config, [f"parts.source.freeze={freeze}"]) for freeze in ("true", "false"))
    wanted = {
        n.replace("english", "source").replace("joint", "source.embedding"): t
        for n, t in saved.items()
        if "english" in n or "joint" in n
    }
    assert same_bits({name: model_weights(frozen)[name] for name in wanted}, wanted)
    assert not any(torch.equal(model_weights(free)[name], wanted[name]) for name in wanted)
    assert (seqloom.load(frozen["run"]).embed(TEXTS) == seqloom.load(trained[1]["run"]).embed(TEXTS)).all()
    with pytest.raises(seqloom.ConfigError, match=r"parts\.source\.vocab is another vocabulary"):
        seqloom.train(config, ["parts.source.vocab=default"])


def test_saved_parts_wired_as_before_are_the_saved_task_wherever_it_lies(trained, tmp_path):
    copy, config = shutil.copytree(Path(trained[1]["run"], "model"), tmp_path / "copy"), support.mixture(tmp_path)
    config["tasks"] = {"again": TRANSLATE | {"encoder": "english", "decoder": "german"}}
    config["train"] |= {"updates": 1, "learning_rate": 1e-12}
    first, second = (
        seqloom.train(config | {"parts": {name: {"init_from": str(model)} for name in ("english", "german")}})
        for model in (trained[1]["run"], copy)
    )
    assert first["run"] == second["run"]
    assert first["tasks"]["again"]["metrics"]["test"] == pytest.approx(
        trained[1]["tasks"]["translate"]["metrics"]["test"]
    )
    assert sum(name.startswith("tables.") for name in model_weights(first)) == 1


@pytest.mark.parametrize(
    ("part", "message"),
    [
        ({"width": 99}, "parts.german.width is 99, and the saved part has 16"),
        ({"init_from": "nowhere"}, "parts.german.init_from: .* neither a finished run"),
        ({"init_from": None, "freeze": True}, "would keep random weights"),
    ],
)
def test_a_start_that_does_not_fit_is_refused(trained, part, message):
    with pytest.raises(seqloom.ConfigError, match=message):
        load_experiment(trained[0], {"parts.german": {"init_from": trained[1]["run"]} | part})


def test_an_export_has_one_tasks_parts_and_overwrites_nothing(trained, tmp_path):
    whole = seqloom.load(trained[1]["run"])
    for task, absent in ("rebuild", "parts.german"), ("model", "parts.german.attention"):
        exported = seqloom.export(whole, task=task)
        assert exported == seqloom.export(whole, task=task)
        model = seqloom.load(shutil.move(exported["model"], tmp_path / task))
        assert (model.tasks, model.generate(TEXTS)) == ([task], whole.generate(TEXTS, task=task))
        assert not any(name.startswith(absent) for name in support.load_file(tmp_path / task / "weights.safetensors"))
    with pytest.raises(seqloom.ConfigError, match="holds something else"):
        seqloom.export(whole, trained[1]["run"] + "/model")


def test_an_ensemble_needs_one_vocabulary(trained):
    config, model = trained[0], seqloom.load(trained[1]["run"])
    other = seqloom.train(config, ["seed=2", "parts.german={width: 8}"])["run"]
    assert model.generate(TEXTS, ensemble=[model]) == model.generate(TEXTS) != model.generate(TEXTS, ensemble=[other])
    with pytest.raises(seqloom.ConfigError, match="cannot form an ensemble"):
        model.generate(TEXTS, ensemble=[seqloom.train(config, ["vocabs.default.size=9"])["run"]])


def test_a_sample_depends_on_the_seed_and_its_row_alone(trained):
    model, texts = seqloom.load(trained[1]["run"]), [*dict.fromkeys(TEXTS), ""]
    samples = model.generate(texts, sample=True)
    assert samples == model.generate(texts[::-1], sample=True)[::-1] != model.generate(texts, seed=1)
    assert samples == [model.generate([text], sample=True)[0] for text in texts]
    assert samples[-1] == ""
    assert len(set(model.generate(texts[:1] * 9, sample=True))) > 5
    assert model.generate(texts, top_k=1) == model.generate(texts, temperature=1e-6) == model.generate(texts, beam=1)
    with pytest.raises(seqloom.ConfigError, match="Choose one"):
        model.generate(texts, beam=2, top_p=0.5)


def test_plugins_train_are_fingerprinted_and_run_only_when_asked_for(config, tmp_path):
    file = Path(shutil.copy(support.PLUGINS, tmp_path))
    config = support.with_plugins(config, file)
    result = seqloom.train(config)
    assert result["tasks"]["rebuild"]["updates"] == 24 * 0.5 / 2
    assert result["tasks"]["count"]["metrics"]["valid"]["loss"] > 0
    inputs = write_lines(tmp_path / "in.txt", TEXTS)
    refused = support.seqloom("generate", result["run"], inputs)
    assert (refused.returncode, "--plugin FILE" in refused.stderr) == (2, True)
    shown = support.seqloom("generate", result["run"], inputs, "--plugin", file, "--top-p", 0.9, "--seed", 3)
    assert shown.stdout.splitlines() == seqloom.generate(result["run"], inputs, top_p=0.9, seed=3)

    file.write_text(file.read_text().replace("(1 - now.progress)", "now.progress ** 0"))
    assert seqloom.train(config)["tasks"]["rebuild"]["updates"] == 24 * 0.5
    shutil.copy(support.PLUGINS, file)
    assert seqloom.plan(config)["tasks"]["rebuild"]["updates"] == 24 * 0.5 / 2
    file.write_text("\n1 / 0")
    with pytest.raises(seqloom.ConfigError, match=r"plugins\.py:2 raised ZeroDivisionError"):
        seqloom.train(config)
