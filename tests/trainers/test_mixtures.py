"""What the loop does beyond updates: policies, averaging, cosines and the halving schedule."""

from itertools import groupby

import pytest
import torch

import seqloom
from seqloom.trainers.checkpoint import Checkpoint
from seqloom.trainers.loop import Loop
from seqloom.trainers.optimizer import Optimizer
from support import TRANSFORMER, journal, last_checkpoint, model_weights, same_bits


def test_a_late_task_follows_the_plan_and_the_requested_shares(config):
    config["mix"] = {"policy": "stages", "stages": [{"at": 0.5, "alphas": {"translate": 3}}]}
    overrides = [
        "tasks.translate.alpha=0",
        "train.total_updates=48",
        "train.log_every=1",
        "mix.stages.0.alphas.translate=0.75",
    ]
    planned, result = seqloom.plan(config, overrides, order=True), seqloom.train(config, overrides)
    records = journal(result, "train")
    assert [next(k for k in r.metrics if "/train/" in k).split("/")[0] for r in records] == planned["order"]
    assert (planned["order"].index("translate"), planned["estimated"]) == (24, [])
    assert [task["updates"] for task in result["tasks"].values()] == [12, 24, 12]
    assert [records[n].metrics["translate/share_requested"] for n in (23, 35, 47)] == pytest.approx([0, 1 / 6, 1 / 4])
    assert records[10].metrics["learning_rate"] > records[20].metrics["learning_rate"]


def test_an_adaptive_run_meets_its_budget_and_forks_into_a_longer_one(config):
    config["mix"] = {"policy": "adaptive", "window": 4}
    result = seqloom.train(config)
    assert "updates" in seqloom.plan(config)["estimated"]
    assert (result["tasks"]["translate"]["updates"], result["stopped_early"]) == (24, False)
    assert len({record.metrics["model/share_now"] for record in journal(result, "train")}) > 1
    longer = seqloom.train(config, ["train.updates=30"], resume=result["run"])
    assert (longer["resumed_from"], longer["tasks"]["translate"]["updates"]) == (result["updates"], 30)
    with pytest.raises(seqloom.ConfigError, match="fixed its quotas up to update 24"):
        seqloom.train(config, ["train.updates=20"], resume=result["run"])


def test_the_model_is_the_mean_of_the_last_checkpoints_unless_validation_prefers_one(config, monkeypatch):
    saved, save = {}, Checkpoint.save

    def keeping(folder, progress, contents, kept):
        saved[progress.update] = {name: tensor.detach().clone() for name, tensor in contents["weights"].items()}
        save(folder, progress, contents, kept)

    monkeypatch.setattr(Checkpoint, "save", staticmethod(keeping))
    config["tasks"] = {"translate": config["tasks"]["translate"]}
    config["train"] |= {"average": 3, "average_every": 8, "checkpoint_every": 8}
    result = seqloom.train(config, {"corpora.pairs.valid": None})
    mean = {name: sum(saved[update][name] for update in (8, 16, 24)) / 3 for name in saved[24]}
    torch.testing.assert_close(model_weights(result), mean)
    assert result["averaged"] == 3
    assert same_bits(last_checkpoint(result).tensors("weights"), saved[24])

    fork = seqloom.train(
        config, {"corpora.pairs.valid": None, "train.updates": 32, "train.average": 1}, resume=result["run"]
    )
    assert same_bits(model_weights(fork), saved[32])

    result = seqloom.train(config, ["train.select=translate.loss"])
    last, averaged = (record.metrics for record in journal(result, "valid"))
    assert last["translate/valid/loss"] < averaged["translate/averaged/loss"]
    assert (result["averaged"], same_bits(model_weights(result), saved[24])) == (0, True)


def test_cosines_are_those_of_the_gradients_and_do_not_disturb_training(config, tmp_path, monkeypatch):
    config["parts"]["german"] = TRANSFORMER | {"dropout": 0.2}
    plain = seqloom.train(config, {"output": tmp_path / "plain"})
    measured = seqloom.train(config, ["train.gradient_cosines=5"])
    assert same_bits(model_weights(plain), model_weights(measured))

    # With a rate of nothing, the gradients that the next updates take are those that were compared.
    steps, update = [], Loop.update
    monkeypatch.setattr(Loop, "update", lambda loop, task, n: steps.append([task]) or update(loop, task, n))
    monkeypatch.setattr(
        Optimizer,
        "step",
        lambda self, ps, gs, **_: steps[-1].append({self._names[id(p)]: g for p, g in zip(ps, gs, strict=True)}),
    )
    result = seqloom.train(config, ["train.gradient_cosines=5", "parts.german.dropout=0"])
    logged = next(r.metrics for r in journal(result, "train") if r.update == 5)
    a, b = (next(found for name, found in steps[5:] if name == task) for task in ("translate", "model"))
    a, b = (torch.cat([g[n].flatten() for n in sorted(a.keys() & b.keys()) if "parts.german" in n]) for g in (a, b))
    assert logged["cosine/translate/model/german"] == pytest.approx(
        torch.cosine_similarity(a, b, dim=0).item(), abs=1e-5
    )
    assert {key.split("/", 1)[1] for key in logged} == {
        *("translate/model/german", "translate/model/german.embedding"),
        *("translate/rebuild/english", "translate/rebuild/english.embedding"),
    }


def test_sgd_halves_by_the_epochs_of_the_reference_task(config):
    config["train"] = {"epochs": 3, "optimizer": "sgd", "learning_rate": 0.7, "clip": 5, "log_every": 1}
    config["train"] |= {"decay": "halving", "halve_after": 2, "halve_every": 0.5}
    records = journal(seqloom.train(config, ["tasks.translate.loss_per=example"]), "train")
    own = [record.metrics for record in records if "translate/train/loss" in record.metrics]
    rates = [(rate, len(list(run))) for rate, run in groupby(metrics["learning_rate"] for metrics in own)]
    assert rates == [(0.7, 44), (0.35, 11), (0.175, 11)]
    assert own[0]["translate/train/loss"] == pytest.approx(own[0]["translate/train/nll"], rel=0.1)
