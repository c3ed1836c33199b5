import json
import shutil
import time
from pathlib import Path

import pytest

import seqloom
import support
from seqloom.infra.locks import in_use
from seqloom.infra.places import Place
from seqloom.pipelines.scans import SETTLED_SECONDS

OTHER = ["vocabs.default.size=6"]


def files(folder):
    return {path for path in Path(folder).rglob("*") if path.is_file()}


def test_only_what_no_run_uses_is_removed(config, tmp_path):
    time.sleep(SETTLED_SECONDS)  # so that the first job notes the corpus's hashes, and no later one
    result = seqloom.train(config)
    scores, needed = seqloom.evaluate(result["run"]), files(config["output"])
    unused = seqloom.prepare(config, OTHER)
    litter = support.saved(next(tmp_path.glob("runs/*/data/*")), ".killed.tmp", "half a shard")
    everything = files(config["output"])

    planned = seqloom.clean(config, dry_run=True)
    assert planned["shards"] == {"removed": 3, "kept": 3} and files(config["output"]) == everything
    size = sum(path.stat().st_size for path in everything)
    done = json.loads(support.seqloom("clean", support.save(config, tmp_path), "--json").stdout)
    left = files(config["output"])
    assert done == planned | {"dry_run": False}
    assert done["bytes"] == size - sum(path.stat().st_size for path in left)
    assert left - needed == {Path(unused["vocabs"]["default"]["file"])} and not litter.exists()
    assert seqloom.evaluate(result["run"]) == scores
    assert seqloom.prepare(config)["shards"] == {"built": 0, "reused": 3}
    assert seqloom.prepare(config, OTHER) == unused

    shutil.rmtree(result["run"])
    assert seqloom.clean(config["output"])["shards"] == {"removed": 6, "kept": 0}


def test_a_run_under_another_output_keeps_its_shards(config, tmp_path):
    seqloom.prepare(config)
    result = seqloom.train(config | {"output": tmp_path / "elsewhere"}, prepared=config["output"])
    assert seqloom.clean(config)["shards"] == {"removed": 0, "kept": 3}
    shutil.rmtree(result["run"])
    assert seqloom.clean(config)["shards"] == {"removed": 3, "kept": 0}


def test_nothing_is_removed_while_a_job_prepares_or_a_run_cannot_be_read(config, tmp_path):
    seqloom.prepare(config)
    before = files(config["output"])
    with in_use(Place.of(config["output"]) / "shard.cache"), pytest.raises(seqloom.ConfigError, match="Another job"):
        seqloom.clean(config)
    damaged = support.saved(tmp_path, "runs/archive/old/run/run.json", "{")
    with pytest.raises(seqloom.DataError, match=r"run\.json cannot be read"):
        seqloom.clean(config)
    assert files(config["output"]) == before | {damaged}
    with pytest.raises(seqloom.ConfigError, match=r"no shard\.cache"):
        seqloom.clean(tmp_path)
