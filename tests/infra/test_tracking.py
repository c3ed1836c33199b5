import shutil
import socket
import subprocess
import time
import urllib.request
from pathlib import Path

import pytest

import seqloom
import support


def tracked(uri):
    from mlflow import MlflowClient

    client = MlflowClient(uri)
    [run] = client.search_runs([client.get_experiment_by_name("numbers").experiment_id])
    return run, lambda key: [(point.step, point.value) for point in client.get_metric_history(run.info.run_id, key)]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    config = support.mixture(tmp_path_factory.mktemp("with space ü")) | {"tracking": {}}
    config["train"] |= {"checkpoint_every": 15, "log_every": 4}
    return config, seqloom.train(config), f"sqlite:///{config['output']}/mlflow.db"


def test_the_embedded_store_has_the_config_the_data_and_exact_counts(trained):
    _, result, uri = trained
    run, history = tracked(uri)
    metrics, params = run.data.metrics, run.data.params
    assert run.info.status == "FINISHED"
    assert (params["tasks.rebuild.alpha"], params["quotas.rebuild"], len(params["data.pairs.train"])) == (
        "0.5",
        "12",
        32,
    )
    assert [metrics[f"{task}/updates"] for task in result["tasks"]] == [24, 12, 6]
    assert metrics["rebuild/share_delivered"] == metrics["rebuild/share_requested"] == 2 / 7
    assert metrics["translate/final/test/bleu"] == result["tasks"]["translate"]["metrics"]["test"]["bleu"]
    assert metrics["tokens_per_second"] > 0
    records = support.journal(result, "train")
    assert history("translate/train/loss") == [(r.update, r.metrics["translate/train/loss"]) for r in records]


def test_a_resumed_run_continues_its_own_entry_without_doubled_steps(trained):
    config, result, uri = trained
    before = tracked(uri)[1]("learning_rate")
    Path(result["run"], "result.json").unlink()
    shutil.rmtree(support.last_checkpoint(result).folder)
    assert seqloom.train(config)["resumed_from"] == 30
    assert tracked(uri)[1]("learning_rate") == before


def test_a_dead_server_costs_no_run_and_gets_the_metrics_when_it_is_back(trained, tmp_path, monkeypatch, caplog):
    port, config = support.free_port(), support.mixture(tmp_path) | {"tracking": {}}
    shutil.copy(Path(trained[0]["output"], "mlflow.db"), tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://someone:secret@127.0.0.1:{port}")
    result = seqloom.train(config, ["name=later"])
    assert "MLflow did not get all the metrics" in caplog.text
    assert "secret" not in caplog.text
    assert not Path(config["output"], "mlflow.db").exists()

    command = [*support.COMMAND, "ui", "--tracking-uri", f"sqlite:///{tmp_path}/mlflow.db", "--port", str(port)]
    with subprocess.Popen([*command, "--no-browser"], stderr=subprocess.PIPE, text=True, cwd=tmp_path) as server:
        try:
            assert any("MLflow is at" in line for line in server.stderr)
            with urllib.request.urlopen(f"http://127.0.0.1:{port}", timeout=60) as page:
                assert b"MLflow" in page.read()
            seqloom.train(config, ["name=later"])
        finally:
            server.terminate()
    from mlflow import MlflowClient

    client = MlflowClient(f"sqlite:///{tmp_path}/mlflow.db")
    [run] = client.search_runs([client.get_experiment_by_name("later").experiment_id])
    assert run.data.metrics["translate/updates"] == result["tasks"]["translate"]["updates"]
    time.sleep(1)
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", port))
