"""The loop on real Ray Train workers. The tests share one Ray."""

import re
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
import toy_objectives

import seqloom
from seqloom.infra.cluster import local_ray
from seqloom.models.settings.blueprint import OBJECTIVES
from seqloom.trainers.exchange import BUCKET_BYTES
from support import (
    PARAGRAPHS,
    TRANSFORMER,
    journal,
    last_checkpoint,
    model_weights,
    story,
    topic_rows,
    topics,
    variational,
    with_plugins,
    write_jsonl,
    write_lines,
)


@pytest.fixture(scope="module", autouse=True)
def ray_cluster():
    with local_ray(3):
        import ray

        ray.cloudpickle.register_pickle_by_value(toy_objectives)
        yield


def test_one_two_and_three_workers_agree(config, tmp_path):
    # Batches of 7 split unevenly, and the autoencoder's batches of 2 leave a third worker with nothing.
    config = with_plugins(config)
    config["parts"] |= {"other": {"width": 16, "dropout": 0, "bidirectional": True}, "packed": TRANSFORMER}
    config["tasks"]["translate"]["encoder"] = "other"
    config["tasks"]["packed"] = config["tasks"]["model"] | {"decoder": "packed", "pack": True}
    config["corpora"] |= topics(tmp_path, {})["corpora"]
    books = {split: write_jsonl(tmp_path / f"{split}.books.jsonl", story(3, 14)) for split in ("train", "valid")}
    config["corpora"]["books"] = books | {"document": "book"}
    small = {"width": 8, "dropout": 0, "batch": {"examples": 5}, "alpha": 0.25}
    config["tasks"]["think"] = small | {"objective": "skip_thought", "corpus": "books"}
    config["tasks"]["sort"] = small | {
        "objective": "classifier",
        "corpus": "topics",
        "word_dropout": 0,
        "head_dropout": 0,
    }
    config["train"]["gradient_cosines"] = 20
    one, *others = (seqloom.train(config, {"train.workers": n, "output": tmp_path / str(n)}) for n in (1, 2, 3))
    for other in others:
        for content in ("weights", "optimizer"):
            expected = last_checkpoint(one).tensors(content)
            torch.testing.assert_close(last_checkpoint(other).tensors(content), expected, rtol=0, atol=1e-4)
        for kind in ("train", "valid"):
            for mine, theirs in zip(journal(one, kind), journal(other, kind), strict=True):
                untimed = {"tokens_per_second": 0}
                assert theirs.metrics | untimed == pytest.approx(mine.metrics | untimed, rel=1e-4, abs=1e-5)


@pytest.mark.parametrize("workers", [1, 3])
def test_two_streams_alternating_groups_and_own_updates_run_in_the_loop(config, tmp_path, monkeypatch, workers):
    for name in toy_objectives.TOYS:
        monkeypatch.setitem(OBJECTIVES, name, toy_objectives.ToyTask)
    tasks = {name: {"objective": name, "corpus": "pairs"} for name in toy_objectives.TOYS}
    tasks["paragraphs"] = PARAGRAPHS | {"variant": "joined", "learning_rate": 0.1, "batch": {"tokens": 900}}
    config["corpora"] |= topics(tmp_path, {})["corpora"]
    train = {"updates": 60, "optimizer": "sgd", "learning_rate": 0.125, "decay": "constant", "warmup": 0, "clip": 0}
    train |= {"workers": workers, "device": "cpu"}
    result = seqloom.train(config | {"tasks": tasks, "train": train}, {"corpora.pairs.valid": None})

    weights = model_weights(result)
    assert weights["tasks.two_streams.value"].item() == pytest.approx(2.5)
    assert result["tasks"]["two_streams"]["examples"] == 60 * (5 + 2)
    assert weights["tasks.alternating.even"].item() == pytest.approx(sum(range(0, 60, 2)) / 8)
    assert weights["tasks.alternating.odd"].item() == pytest.approx(sum(range(1, 60, 2)) / 8)
    assert journal(result, "train")[-1].metrics["alternating/train/slope"] == 59
    assert weights["tasks.counting.visits"].tolist() == [2] * 150
    vectors = seqloom.load(result["run"]).trained_vectors(task="paragraphs")
    labels, cosines = np.array([row["label"] for row in topic_rows(240, seed=240)]), vectors @ vectors.T
    owners = np.arange(240) % 3
    nearest = np.where(owners[:, None] == owners, -9, cosines).argmax(axis=1)  # of those that another worker owns
    assert np.mean(labels[nearest] == labels) > 0.9
    assert weights["tasks.paragraphs.variants.dbow.documents"].norm(dim=1).max() < 9


def test_variational_tasks_train_on_three_workers_and_are_scored_as_by_one(tmp_path):
    result = seqloom.train(variational(tmp_path), ["train.workers=3", "train.select=nvdm.npmi", "train.updates=30"])
    [validation] = journal(result, "valid")
    assert "nvdm/valid/npmi" in validation.metrics
    for key, value in validation.metrics.items():
        task, split, metric = key.split("/")
        assert value == pytest.approx(result["tasks"][task]["metrics"][split][metric], rel=1e-4, abs=1e-6)
    first, *_, last = (record.metrics["vae/train/token_nll"] for record in journal(result, "train"))
    assert last < first - 0.1


def test_an_error_in_the_loop_reaches_the_user_as_itself_and_is_not_retried(config, caplog):
    with pytest.raises(seqloom.TrainingError, match=r"^[\w ]+ of task '\w+' is not finite at update \d+"):
        seqloom.train(config, ["train.launcher=ray", "train.learning_rate=1e30"])
    assert "A worker was lost" not in caplog.text


def test_a_dead_worker_is_replaced_and_overlapped_exchange_changes_nothing(config, tmp_path, caplog, capsys):
    config["parts"]["german"]["width"] = 400  # its gradients fill several buckets
    config["train"] |= {"checkpoint_every": 5, "optimizer": "sgd", "learning_rate": 0.1}
    alone = seqloom.train(config, {"output": tmp_path / "alone"})
    assert sum(w.nbytes for w in model_weights(alone).values()) > 3 * BUCKET_BYTES["cpu"]

    def kill_a_worker():
        while not list(Path(config["output"]).glob("*/*/checkpoints/*/checkpoint.json")):
            time.sleep(0.005)
        next(p for p in psutil.Process().children(recursive=True) if "RayTrainWorker" in "".join(p.cmdline())).kill()

    threading.Thread(target=kill_a_worker, daemon=True).start()
    result = seqloom.train(config, ["cluster.address=auto", "train.workers=[2, 4]"])
    assert re.search(r"A worker was lost. Going on from update [1-9]", caplog.text) and capsys.readouterr().out == ""
    torch.testing.assert_close(model_weights(result), model_weights(alone), rtol=0, atol=1e-5)
    assert [r.update for r in journal(result, "train")] == [r.update for r in journal(alone, "train")]


def test_a_request_that_the_cluster_cannot_meet_is_reported_and_then_fails(config, caplog):
    # Ray may take seconds to offer the room that the last test gave back.
    with pytest.raises(seqloom.TrainingError, match=r"room for 3 of the 5 workers needed, with 1 CPU each, after 9 s"):
        seqloom.train(config, ["cluster={address: auto, wait: 9}", "train.workers=5"])
    assert "even when it is idle" in caplog.text and "Waiting for up to 9 s" in caplog.text


@pytest.mark.parametrize("cluster", [{}, {"address": "auto"}])
def test_trials_that_differ_only_in_their_files_run_side_by_side(config, tmp_path, cluster):
    files = [write_lines(tmp_path / f"{word}.en", [word] * 150) for word in ("one", "two")]
    result = seqloom.sweep(with_plugins(config) | {"cluster": cluster}, {"corpora.pairs.train.en": files}, parallel=2)
    assert [run["error"] for run in result["runs"]] == [None, None]
    assert len({run["run"] for run in result["runs"]}) == 2
