"""The loop in one process."""

from pathlib import Path

import pytest
import torch

import seqloom
from seqloom.infra.places import Place
from seqloom.trainers import loop
from seqloom.trainers.checkpoint import Checkpoint
from seqloom.trainers.update import TaskTrainer
from support import journal, last_checkpoint, model_weights, same_bits


def test_updates_follow_the_plan_exactly(config):
    for overrides in (["mix.order=exact"], ["mix.order=random"]):
        planned = seqloom.plan(config, overrides, order=True)
        result = seqloom.train(config, [*overrides, "train.log_every=1"])
        records = journal(result, "train")
        assert [next(k for k in r.metrics if "/train/" in k).split("/")[0] for r in records] == planned["order"]
        for task, expected in planned["tasks"].items():
            for key in ("updates", "examples", "tokens"):
                assert records[-1].metrics[f"{task}/{key}"] == result["tasks"][task][key] == expected[key]
    assert [task["updates"] for task in seqloom.plan(config)["tasks"].values()] == [24, 12, 6]


def test_the_learning_rate_counts_updates_of_the_reference_task(config):
    def rates(*overrides):
        records = journal(seqloom.train(config, ["train.log_every=1", *overrides]), "train")
        return [record.metrics["learning_rate"] for record in records if "translate/train/loss" in record.metrics]

    mixed = rates()
    assert mixed == rates("tasks.rebuild.alpha=0", "tasks.model.alpha=3")
    assert len(set(mixed)) > 20


def test_an_update_touches_only_its_own_parts(config, monkeypatch):
    moved = {task: set() for task in config["tasks"]}
    update = TaskTrainer.update

    def watched(self, *arguments, **options):
        before = {name: t.clone() for name, t in (self.network.tensors() | self.optimizer.state).items()}
        outcome = update(self, *arguments, **options)
        for name, tensor in (self.network.tensors() | self.optimizer.state).items():
            if name not in before or not torch.equal(tensor, before[name]):
                moved[self.name].add(".".join(name.split(".")[1:3]))
        return outcome

    monkeypatch.setattr(TaskTrainer, "update", watched)
    seqloom.train(config)
    encoder, decoder = ["embedding", "layers"], ["embedding", "layers", "readout", "output"]
    english = {f"english.{piece}" for piece in encoder}
    assert moved["model"] == {f"german.{piece}" for piece in decoder}
    assert moved["translate"] == english | moved["model"] | {"german.attention"}
    assert moved["rebuild"] == english | {f"rebuilder.{piece}" for piece in decoder} | {"rebuild.bridge"}


@pytest.mark.parametrize("setting", ["train.accumulate=3", "train.micro_batch_tokens=9"])
def test_accumulated_gradients_equal_whole_ones(config, tmp_path, setting):
    whole, pieces = seqloom.train(config), seqloom.train(config, [setting, f"output={tmp_path / 'other'}"])
    assert Path(whole["run"]).name == Path(pieces["run"]).name
    assert not same_bits(model_weights(whole), model_weights(pieces))
    torch.testing.assert_close(model_weights(whole), model_weights(pieces), rtol=0, atol=1e-4)


def test_bf16_training_follows_full_precision(config):
    full, low = (seqloom.train(config, [f"train.precision={p}"])["tasks"]["translate"] for p in ("fp32", "bf16"))
    assert low["metrics"]["valid"]["loss"] == pytest.approx(full["metrics"]["valid"]["loss"], rel=0.02)
    assert low["metrics"] != full["metrics"]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_gpu_follows_the_cpu(config, tmp_path, precision):
    gpu = {"train.device": "cuda", "train.workers": 1, "train.precision": precision, "output": tmp_path / "gpu"}
    plain, fast = (seqloom.train(config, given)["tasks"]["translate"]["metrics"]["valid"] for given in ({}, gpu))
    assert fast["loss"] == pytest.approx(plain["loss"], rel=0.02)


def test_the_best_weights_are_kept_and_patience_stops_the_run(config):
    overfit = {"corpora.pairs.limit": 6, "train.updates": 2000, "train.learning_rate": 0.03, "train.warmup": 0}
    choose = {"train.select": "translate.loss", "train.validate_every": 5, "train.patience": 3}
    result = seqloom.train(config, overfit | choose)
    losses = {record.update: record.metrics["translate/valid/loss"] for record in journal(result, "valid")}
    assert result["stopped_early"]
    assert result["best_update"] == min(losses, key=losses.get) == list(losses)[-4]
    assert result["tasks"]["translate"]["metrics"]["valid"]["loss"] == pytest.approx(min(losses.values()))
    assert result["tasks"]["translate"]["updates"] == 5 * len(losses)


def test_without_validation_the_last_weights_are_kept(config):
    result = seqloom.train(config, {"corpora.pairs.valid": None})
    assert same_bits(model_weights(result), last_checkpoint(result).tensors("weights"))
    assert list(result["tasks"]["translate"]["metrics"]) == ["test"]


def test_a_loss_that_is_not_finite_stops_the_run_and_spares_the_checkpoint(config):
    wild = ["train.learning_rate=1e6", "train.weight_decay=1", "train.checkpoint_every=1", "train.warmup=0"]
    with pytest.raises(seqloom.TrainingError, match=r"of task '\w+' is not finite at update \d+") as caught:
        seqloom.train(config, wild)
    [run] = Path(config["output"], "numbers").iterdir()
    checkpoint = Checkpoint.latest(Place.of(run / "checkpoints"))
    assert f"at update {checkpoint.progress().update + 1}." in str(caught.value)
    assert all(tensor.isfinite().all() for tensor in checkpoint.tensors("weights").values())
    assert not (run / "model").exists()


def test_checkpoints_go_by_the_clock_unless_told_otherwise(config, monkeypatch):
    assert len(last_checkpoint(seqloom.train(config)).folder.parent.list()) == 1
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    assert len(last_checkpoint(seqloom.train(config, ["seed=2"])).folder.parent.list()) == 2
