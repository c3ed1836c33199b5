"""Stop anywhere: real processes, killed with SIGKILL.

Ray takes long to start, so the runs on two workers also show that they work on S3, and that they are private.
"""

import ipaddress
import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import seqloom
import support
from seqloom.infra.places import Place
from seqloom.infra.storage import copy
from support import journal, kill_when, last_checkpoint, model_weights, same_bits


def noisy(folder, **train):
    config = support.mixture(folder, dropout=0.2)
    config["tasks"]["rebuild"]["noise"] = {"drop": 0.1}
    config["train"] |= {"checkpoint_every": 9} | train
    return config


def begun(run, update):
    """A checkpoint's folder appears before its files do, so this kills in the middle of writing it."""
    return lambda: any(int(folder.name) >= update for folder in run.glob("checkpoints/*"))


def result_of(finished):
    assert finished.returncode == 0 and "Warning" not in finished.stderr, finished.stderr
    return json.loads(finished.stdout)


def assert_same(resumed, unbroken, contents):
    assert 0 < resumed["resumed_from"] < resumed["updates"]
    assert same_bits(model_weights(resumed), model_weights(unbroken))
    for content in contents:
        assert same_bits(last_checkpoint(resumed).tensors(content), last_checkpoint(unbroken).tensors(content))
    for kind in ("train", "valid"):
        a, b = (
            [(r.update, r.metrics | {"tokens_per_second": 0}) for r in journal(x, kind)] for x in (resumed, unbroken)
        )
        assert a == b


def test_a_run_killed_five_times_ends_with_the_bits_of_an_unbroken_one(tmp_path):
    config = noisy(tmp_path, updates=None, total_updates=350, validate_every=90, average=8, average_every=30)
    config["parts"]["german"] = support.TRANSFORMER | {"dropout": 0.2}
    config["tasks"]["model"] |= {"pack": True, "sampled_softmax": 5}
    config["mix"] = {"policy": "adaptive", "window": 20, "floor": 0.2}
    unbroken = seqloom.train(config, {"output": tmp_path / "unbroken"})
    run = Path(config["output"], "numbers", Path(unbroken["run"]).name)
    arguments = ["train", support.save(config, tmp_path), "--json"]
    for reached in Path(config["output"]).exists, run.exists, begun(run, 18), begun(run, 150), begun(run, 300):
        kill_when(arguments, reached)
    assert_same(result_of(support.seqloom(*arguments)), unbroken, ["weights", "optimizer", "average"])


def test_two_workers_on_s3_end_as_killed_ones_do_which_touch_loopback_alone(tmp_path, bucket):
    config = noisy(tmp_path, updates=200, workers=2, validate_every=100)
    arguments = ["train", support.save(config, tmp_path), "--json"]
    (tmp_path / "here").mkdir()
    remote = [f"output={bucket / 'runs'}", "tracking.enabled=true", "train.checkpoint_every=999"]
    there = Place.of(result_of(support.seqloom(*arguments, *remote, cwd=tmp_path / "here"))["run"])
    assert (tmp_path / "here" / "runs" / "mlflow.db").exists()
    for place, _ in (
        entry for pattern in ("*.jsonl", "**/*.safetensors", "**/*.json") for entry in there.glob(pattern)
    ):
        copy(place, tmp_path / "unbroken" / place.seen_from(there))

    kill_when(arguments, begun(Path(config["output"], "numbers", there.name), 18))
    shutil.rmtree(Path(config["output"], "shard.cache"))  # so that Beam is traced too
    trace = ["strace", "-f", "--seccomp-bpf", "-qq", "-e", "trace=bind,connect,sendto,sendmsg,sendmmsg", "-o", "trace"]
    watch = [*support.ISOLATED, *trace] if shutil.which("strace") and support.can_isolate() else []
    command = [*watch, *support.COMMAND, *arguments, "tracking.enabled=true"]
    finished = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=280)
    assert_same(result_of(finished), {"run": tmp_path / "unbroken"}, ["weights", "optimizer"])

    if not watch:
        pytest.skip("the check of privacy needs strace, iproute2 and network namespaces")
    calls = (tmp_path / "trace").read_text()
    addresses = set(re.findall(r'(?:inet_addr\(|AF_INET6, )"([^"]+)"', calls))
    assert "127.0.0.1" in addresses
    assert [a for a in addresses if not ipaddress.ip_address(a.removeprefix("::ffff:")).is_loopback] == []
    assert "htons(53)" not in calls  # no name is looked up, even through a resolver on loopback
    assert (tmp_path / "runs" / "mlflow.db").exists()
    ours = r"Fitting |Tokenising |Run |Starting Ray Train |update \d+|Scoring "
    assert [line for line in finished.stderr.splitlines() if not re.match(ours, line)] == []
