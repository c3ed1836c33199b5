"""Models as MLflow loads and serves them."""

import json
import os
import signal
import subprocess
import sys
import urllib.request
from pathlib import Path
from urllib.error import HTTPError

import numpy as np
import pytest

import seqloom
import support
from seqloom.infra.tracking import mlflow_environment

TEXTS = ["apple of the fig", "", "zinc\nand tin"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    small = {"corpus": "topics", "width": 16}
    tasks = {"sort": small | {"objective": "classifier"}, "model": small | {"objective": "language_model"}}
    return Path(seqloom.train(support.topics(tmp_path_factory.mktemp("served"), tasks, updates=20))["run"], "model")


@pytest.fixture(scope="module")
def ask(folder):
    port, path = support.free_port(), f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    command = [
        sys.executable,
        "-m",
        "mlflow",
        "models",
        "serve",
        "-m",
        folder,
        "--env-manager",
        "local",
        "-p",
        str(port),
    ]
    options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True, "start_new_session": True}

    def ask(given, **params):
        given = given if isinstance(given, dict) else {"dataframe_records": [{"text": text} for text in given]}
        body = json.dumps(given | {"params": params}).encode()
        request = urllib.request.Request(
            f"http://127.0.0.1:{port}/invocations", body, {"Content-Type": "application/json"}
        )
        with urllib.request.urlopen(request, timeout=100) as response:
            return json.load(response)["predictions"]

    with subprocess.Popen(command, cwd=folder.parent, env=mlflow_environment() | {"PATH": path}, **options) as server:
        try:
            assert any("Uvicorn running" in line for line in server.stderr)
            yield ask
        finally:
            os.killpg(server.pid, signal.SIGKILL)


def test_the_server_answers_as_the_model_does(folder, ask):
    model = seqloom.load(folder)
    for given in TEXTS, {"inputs": {"text": TEXTS}}, {"inputs": TEXTS}:
        assert ask(given) == model.classify(TEXTS, probabilities=True)
    vectors = [row["vector"] for row in ask(TEXTS, method="embed")]
    assert np.array(vectors) == pytest.approx(model.embed(TEXTS))
    outputs = [row["output"] for row in ask(TEXTS, task="model", temperature=0.9, seed=3)]
    assert (
        outputs == model.generate(TEXTS, task="model", temperature=0.9, seed=3) != model.generate(TEXTS, task="model")
    )


@pytest.mark.parametrize(
    ("params", "message"),
    [({"method": "embd"}, "'embed'"), ({"task": "srt"}, "'sort'"), ({"task": "model", "beam": 10**7}, "1000")],
)
def test_a_bad_request_is_a_400_that_says_why(ask, params, message):
    with pytest.raises(HTTPError) as caught:
        ask(TEXTS, **params)
    assert caught.value.code == 400 and message in json.load(caught.value)["message"]


def test_a_model_has_a_signature_and_no_pickle(folder):
    from mlflow.models import Model

    assert Model.load(folder).signature.inputs.input_names() == ["text"]
    assert {file.suffix for file in folder.rglob("*")} == {"", ".json", ".safetensors", ".txt", ".yaml"}
