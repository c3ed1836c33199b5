"""The same shards from every runner, on real ones."""

import json
import subprocess
import sys

import numpy as np
import pyarrow.parquet as pq
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from distributed import LocalCluster

import seqloom
from seqloom.infra.places import Place
from seqloom.infra.storage import copy
from seqloom.pipelines import jobs, scans
from seqloom.pipelines.runner import BeamSettings
from seqloom.shards.manifest import Prepared
from support import ISOLATED, can_isolate, corpus_config, pairs, prepare, saved, shard_bytes, stored, write_jsonl


def experiment(folder, output, **beam):
    """Every kind of job: duplicates, a limit, both vocabularies, shards and overlap."""
    rows = [{"en": en, "de": de, "label": len(en) % 3} for en, de in pairs(400)]
    files = [write_jsonl(folder / f"{n}.jsonl", rows[n::2]) for n in range(2)]
    corpus = {"train": files, "valid": 0.1, "deduplicate": True, "limit": 250}
    tasks = {
        "a": {"objective": "language_model", "corpus": "pairs", "source": "en"},
        "b": {"objective": "language_model", "corpus": "pairs", "source": "de", "vocab": "pieces"},
    }
    vocabs = {"default": {"kind": "word"}, "pieces": {"size": 300}}
    return corpus_config(folder / output, corpus, tasks=tasks, vocabs=vocabs, beam=beam)


def outcome(report):
    prepared = Prepared.open(report["prepared"])
    return report["corpora"], report["shards"], prepared.manifest, shard_bytes(prepared)


@pytest.fixture(scope="module")
def dask():
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        yield {"runner": "dask", "address": cluster.scheduler_address}


def test_dask_and_any_number_of_threads_give_the_same_bytes(tmp_path, dask, monkeypatch):
    monkeypatch.setattr(scans, "SPAN_BYTES", 6000)
    monkeypatch.setattr(jobs, "FAN_IN", 3)
    runners = {"one": {"threads": 1}, "many": {"threads": 5}, "dask": dask}
    one, many, cluster = (
        outcome(seqloom.prepare(experiment(tmp_path, name, **beam))) for name, beam in runners.items()
    )
    assert one[1]["built"] > 2 * jobs.FAN_IN
    assert one == many == cluster


def test_dask_workers_read_and_write_s3(tmp_path, dask, bucket):
    copy(saved(tmp_path, "a.txt", "b a b\nc\n"), bucket / "in/a.txt")
    _, prepared = prepare(tmp_path, {"train": str(bucket / "in")}, output=str(bucket / "out"), beam=dask)
    assert stored(prepared) == ["b a b", "c"]


def test_embedding_on_any_runner_gives_the_vectors_of_one_process(config, tmp_path, dask, bucket, monkeypatch):
    run, file = seqloom.train(config)["run"], tmp_path / "train.en"
    seqloom.embed(run, file, tmp_path / "plain.parquet")
    plain = pq.read_table(tmp_path / "plain.parquet")
    monkeypatch.setattr(scans, "SPAN_BYTES", 1000)
    for folder, beam in (bucket / "vectors", dask), (Place.of(tmp_path / "vectors"), {}):
        result = seqloom.embed(run, file, str(folder), config={"beam": beam})
        parts = pq.read_table(folder.key, filesystem=folder.filesystem)
        assert result["rows"] == 150 and result["parts"] > 2 and parts.schema == plain.schema
        assert parts.drop("vector") == plain.drop("vector")
        assert np.array(parts["vector"].to_pylist()) == pytest.approx(np.array(plain["vector"].to_pylist()), abs=1e-5)

    first, second, *_ = sorted((tmp_path / "vectors").glob("part-*"))
    written = first.stat().st_mtime_ns
    second.unlink()
    assert seqloom.embed(run, file, str(folder), config={}) == result and first.stat().st_mtime_ns == written
    with pytest.raises(seqloom.InputError, match="holds something else"):
        seqloom.embed(run, tmp_path / "valid.en", str(folder), config={})


def test_bad_input_on_dask_is_the_same_message(tmp_path, dask):
    with pytest.raises(seqloom.DataError, match=r"^\S+a\.jsonl:2: not valid JSON.*left out\.$"):
        prepare(tmp_path, {"train": saved(tmp_path, "a.jsonl", '{"text": "a"}\n{')}, beam=dask)


PORTABLE = """
import json, sys, seqloom
from apache_beam.runners.portability.local_job_service import LocalJobServicer

service = LocalJobServicer()
beam = {"runner": "portable", "address": f"localhost:{service.start_grpc_server()}"}
for config in json.load(sys.stdin):
    try:
        print(json.dumps(seqloom.prepare(config | {"beam": beam | {"options": {"environment_type": "LOOPBACK"}}})))
    except seqloom.DataError as error:
        print(error)
service.stop()
"""


@pytest.mark.skipif(not can_isolate(), reason="needs iproute2 and network namespaces")
def test_the_portable_route_gives_the_same_bytes_and_the_same_message(tmp_path):
    bad = corpus_config(tmp_path, {"train": str(saved(tmp_path, "bad.txt", b"fine\n\xff"))})
    command = [*ISOLATED, sys.executable, "-P", "-c", PORTABLE]  # Beam's service listens on every interface
    configs = json.dumps([experiment(tmp_path, "portable"), bad])
    done = subprocess.run(command, input=configs, capture_output=True, text=True, timeout=200, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    report, message = done.stdout.splitlines()
    assert outcome(json.loads(report)) == outcome(seqloom.prepare(experiment(tmp_path, "local")))
    assert message.startswith(f"{tmp_path}/bad.txt:2: byte 0xff") and message.endswith("left out.")


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (
            {"runner": "flink", "address": "h:1", "options": {"parallelism": 8}},
            {"flink_master": "h:1", "parallelism": 8},
        ),
        ({"runner": "spark", "address": "spark://h:1"}, {"runner": "SparkRunner", "spark_master_url": "spark://h:1"}),
        (
            {"runner": "dataflow", "options": {"num_workers": 3, "no_use_public_ips": True, "experiments": ["a", "b"]}},
            {"runner": "DataflowRunner", "num_workers": 3, "use_public_ips": False, "experiments": ["a", "b"]},
        ),
    ],
)
def test_options_reach_beam(given, expected):
    options = PipelineOptions(BeamSettings(**given).flags()).get_all_options(retain_unknown_options=True)
    assert {key: options[key] for key in expected} == expected


def test_a_runner_that_writes_elsewhere_is_not_believed(tmp_path, monkeypatch):
    monkeypatch.setattr(jobs, "_finish", lambda key, summary: None)
    with pytest.raises(seqloom.SeqloomError, match="all workers share"):
        prepare(tmp_path, {"train": saved(tmp_path, "a.txt", "a")})
