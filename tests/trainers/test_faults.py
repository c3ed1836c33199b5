"""Damaged files, a full disk and signals."""

import json
import os
import signal
import subprocess
import time
from functools import partial
from pathlib import Path

import psutil
import pytest

import seqloom
import support
from seqloom.infra.places import Place
from seqloom.trainers.checkpoint import Checkpoint
from support import journal, model_weights, same_bits


def flip_a_bit(file, *, unnoticed=False):
    content, found = bytearray(file.read_bytes()), file.stat()
    content[len(content) // 2] ^= 1
    file.write_bytes(content)
    if unnoticed:
        os.utime(file, ns=(found.st_atime_ns, found.st_mtime_ns))


DAMAGE = {
    "a bit of the weights": lambda folder: flip_a_bit(folder / "weights.safetensors"),
    "half an optimiser": lambda folder: os.truncate(folder / "optimizer.safetensors", 999),
    "a missing file": lambda folder: (folder / "best.safetensors").unlink(),
    "a bit of the counts": lambda folder: flip_a_bit(folder / "checkpoint.json"),
    "no marker": lambda folder: (folder / "checkpoint.json").unlink(),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_checkpoint_is_passed_over_for_the_one_before(config, damage):
    config["train"] |= {"checkpoint_every": 10, "keep_checkpoints": 3}
    whole = seqloom.train(config)
    weights, updates = model_weights(whole), [record.update for record in journal(whole, "train")]
    folders = sorted(Path(whole["run"], "checkpoints").iterdir())
    assert [int(folder.name) for folder in folders] == [30, 40, 42]
    Path(whole["run"], "result.json").unlink()
    DAMAGE[damage](folders[-1])
    again = seqloom.train(config)
    assert again["resumed_from"] == 40 and same_bits(model_weights(again), weights)
    assert [record.update for record in journal(again, "train")] == updates


@pytest.mark.parametrize("unnoticed", [False, True])
def test_a_damaged_shard_is_built_again(config, tmp_path, unnoticed, caplog):
    expected = model_weights(seqloom.train(config, {"output": tmp_path / "whole"}))
    for _ in range(2):  # the second remembers the shards' stamps
        seqloom.prepare(config)
    [shard] = Path(config["output"]).glob("shard.cache/data/*/train.arrow")
    content = shard.read_bytes()
    flip_a_bit(shard, unnoticed=unnoticed)
    assert same_bits(model_weights(seqloom.train(config)), expected)
    assert shard.read_bytes() == content and "damaged" in caplog.text


@pytest.mark.skipif(not support.can_isolate(), reason="mounting needs namespaces")
def test_a_full_disk_is_named_and_leaves_the_last_checkpoint_whole(config, tmp_path):
    config["parts"] = {name: part | {"width": 64} for name, part in config["parts"].items()}
    config["train"] |= {"checkpoint_every": 5, "keep_checkpoints": 99}
    Path(config["output"]).mkdir()
    script = 'mount -t tmpfs -o size=6m small runs; "$@"; echo $?; cp -a runs copy'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh", *support.COMMAND]
    full = subprocess.run([*command, "train", support.save(config, tmp_path)], cwd=tmp_path, capture_output=True)
    assert full.stdout == b"1\n" and b"Traceback" not in full.stderr
    assert b"is full. What was saved before is whole" in full.stderr.splitlines()[-1]
    (tmp_path / "copy").replace(config["output"])
    [run] = Path(config["output"]).glob("numbers/*/run.json")
    saved = Checkpoint.committed(Place.of(run.parent / "checkpoints"))[0].progress().update
    resumed = seqloom.train(config)
    assert resumed["resumed_from"] == saved > 0
    assert same_bits(model_weights(resumed), model_weights(seqloom.train(config, {"output": tmp_path / "roomy"})))


@pytest.mark.parametrize(("number", "workers"), [(signal.SIGINT, 1), (signal.SIGTERM, 2)])
def test_a_signal_saves_a_checkpoint_and_leaves_no_process(config, tmp_path, number, workers):
    config["train"] |= {"updates": 10_000, "log_every": 5, "workers": workers}
    command = [*support.COMMAND, "train", support.save(config, tmp_path)]
    heeding = partial(signal.signal, number, signal.SIG_DFL)  # a shell's background jobs ignore Ctrl-C
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, process_group=0, preexec_fn=heeding) as process:
        try:
            while not any(file.stat().st_size for file in Path(config["output"]).glob("*/*/journal.jsonl")):
                assert process.poll() is None, process.stderr.read()
                time.sleep(0.05)
            with pytest.raises(seqloom.InputError, match="Another process is training"):
                seqloom.train(config)
            started = psutil.Process(process.pid).children(recursive=True)
            os.killpg(process.pid, number)  # as a terminal and `timeout` do
            notes = process.communicate(timeout=120)[1]
        finally:
            process.kill()
    assert process.returncode == 128 + number
    [marker] = Path(config["output"]).glob("*/*/checkpoints/*/checkpoint.json")
    update = sum(task["updates"] for task in json.loads(marker.read_text())["tasks"].values())
    assert notes.splitlines()[-1] == f"Stopped. The same command goes on from update {update:,}"
    _, left = psutil.wait_procs(started, timeout=3)
    assert [p.cmdline() for p in left if p.status() != psutil.STATUS_ZOMBIE] == []


def test_a_cluster_that_does_not_answer_is_named(config, tmp_path):
    address = f"127.0.0.1:{support.free_port()}"
    finished = support.seqloom("train", support.save(config, tmp_path), f"cluster={{address: '{address}', wait: 1}}")
    warning, error = finished.stderr.splitlines()
    assert finished.returncode == 1 and "Waiting for up to 1 s" in warning
    assert error.startswith(f"Error: No Ray cluster answers at {address}")
