"""Stop anywhere: real processes, killed with SIGKILL."""

import json
from pathlib import Path

import pytest

import support
from seqloom import train
from support import journal, kill_when, last_checkpoint, model_weights, same_bits


@pytest.mark.parametrize("workers", [1, 2])
def test_a_killed_run_ends_with_the_bits_of_an_unbroken_one(tmp_path, workers):
    config = support.mixture(tmp_path, dropout=0.2)
    config["tasks"]["rebuild"]["noise"] = {"drop": 0.1}
    config["train"] |= {"updates": 200, "workers": workers, "checkpoint_every": 9, "validate_every": 40}
    if workers == 1:
        config["parts"]["german"] = support.TRANSFORMER | {"dropout": 0.2}
        config["tasks"]["model"]["pack"] = True
        config["mix"] = {"policy": "adaptive", "window": 20, "floor": 0.2}
        config["train"] |= {
            "updates": None,
            "total_updates": 350,
            "validate_every": 90,
            "average": 8,
            "average_every": 30,
        }
    unbroken = train(config, {"output": tmp_path / "unbroken"})
    run = Path(config["output"], "numbers", Path(unbroken["run"]).name)
    arguments = ["train", support.save(config, tmp_path), "--json"]

    def begun(update):
        """A checkpoint's folder appears before its files do, so this kills in the middle of writing it."""
        return lambda: any(int(folder.name) >= update for folder in run.glob("checkpoints/*"))

    moments = [lambda: Path(config["output"]).exists(), run.exists, begun(18), begun(150), begun(300)]
    for reached in moments if workers == 1 else [begun(18)]:
        kill_when(arguments, reached)
    finished = support.seqloom(*arguments)
    assert finished.returncode == 0, finished.stderr
    resumed = json.loads(finished.stdout)

    assert 0 < resumed["resumed_from"] < resumed["updates"]
    assert same_bits(model_weights(resumed), model_weights(unbroken))
    for content in ("weights", "optimizer", *["average"] * (workers == 1)):
        assert same_bits(last_checkpoint(resumed).tensors(content), last_checkpoint(unbroken).tensors(content))
    for kind in ("train", "valid"):
        a, b = (
            [(r.update, r.metrics | {"tokens_per_second": 0}) for r in journal(x, kind)] for x in (resumed, unbroken)
        )
        assert a == b
