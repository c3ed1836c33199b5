"""Which run a command means."""

import logging
import shutil
from pathlib import Path

import pytest
from filelock import FileLock

import seqloom
from support import journal, model_weights, same_bits, write_lines


def unfinish(result):
    """Leave the run as a kill would have, before its last checkpoint."""
    run = Path(result["run"])
    (run / "result.json").unlink()
    shutil.rmtree(run / "model")
    (max(run.glob("checkpoints/*")) / "checkpoint.json").unlink()


def test_the_same_command_finds_its_run_done(config):
    first, again = seqloom.train(config), seqloom.train(config, ["train.workers=2", "train.log_every=3"])
    assert (first["resumed_from"], again["resumed_from"]) == (0, 42)
    assert again | {"resumed_from": 0} == first


def test_a_model_that_was_moved_away_is_written_again(config, tmp_path):
    first = seqloom.train(config)
    shutil.move(Path(first["run"], "model"), tmp_path / "moved")
    assert seqloom.train(config) | {"resumed_from": 0} == first
    assert (
        seqloom.load(first["run"]).embed(["one"]).tolist() == seqloom.load(tmp_path / "moved").embed(["one"]).tolist()
    )


def test_a_run_that_another_process_holds_is_refused(config):
    lock = FileLock(Path(seqloom.train(config)["run"], "driver.lock"))
    with lock, pytest.raises(seqloom.ConfigError, match="Another process is training"):
        seqloom.train(config)


def test_a_changed_setting_starts_afresh_and_says_why(config, caplog):
    caplog.set_level(logging.INFO, "seqloom")
    first, second = seqloom.train(config), seqloom.train(config, ["seed=2"])
    assert f"Changed since run {Path(first['run']).name}: seed" in caplog.text
    assert not same_bits(model_weights(first), model_weights(second))


def test_changed_data_does_not_abandon_an_unfinished_run(config, tmp_path):
    first = seqloom.train(config, ["train.checkpoint_every=10"])
    expected = {name: tensor.clone() for name, tensor in model_weights(first).items()}
    unfinish(first)
    write_lines(tmp_path / "train.en", ["one two"] * 150)
    with pytest.raises(seqloom.DataError, match=f"--resume {first['run']}.*--fresh"):
        seqloom.train(config)
    assert seqloom.train(config, fresh=True)["run"] != first["run"]
    (tmp_path / "train.en").unlink()
    resumed = seqloom.train(config, resume=first["run"])
    assert (resumed["run"], resumed["resumed_from"]) == (first["run"], 40)
    assert same_bits(model_weights(resumed), expected)


def test_resume_with_a_longer_budget_forks_and_equals_the_longer_run(config, tmp_path):
    config["train"] |= {"decay": "constant", "warmup": 0}
    del config["corpora"]["pairs"]["valid"]
    short, long = seqloom.train(config), seqloom.train(config, ["train.updates=48"])
    (tmp_path / "train.en").unlink()
    fork = seqloom.train(config, ["train.updates=48"], resume=short["run"])
    assert len({short["run"], long["run"], fork["run"]}) == 3
    assert (fork["resumed_from"], journal(fork, "train")[0].update) == (42, 10)
    assert same_bits(model_weights(fork), model_weights(long))
    for change, message in [("parts.german.width=32", "parts.german.width differs"), ("train.updates=8", "only 8")]:
        with pytest.raises(seqloom.ConfigError, match=message):
            seqloom.train(config, [change], resume=short["run"])


def test_a_fork_may_select_by_another_metric(config):
    first = seqloom.train(config)
    fork = seqloom.train(config, ["train.updates=40", "train.select=model.perplexity"], resume=first["run"])
    losses = {record.update: record.metrics["model/valid/perplexity"] for record in journal(fork, "valid")}
    assert fork["best_update"] == min(losses, key=losses.get)


def test_a_run_of_a_newer_format_is_refused(config):
    marker = Path(seqloom.train(config)["run"], "model", "model.json")
    marker.write_text(marker.read_text().replace('"format": 1', '"format": 99'))
    with pytest.raises(seqloom.DataError, match="Upgrade Seqloom"):
        seqloom.load(marker.parent)
