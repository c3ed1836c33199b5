"""`ui`: MLflow's page for the runs."""

import logging
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
import webbrowser
from contextlib import suppress
from pathlib import Path

from ..errors import ConfigError, SeqloomError
from ..infra.places import Place
from ..infra.tracking import STORE_FILE, Store, mlflow_environment, without_login
from .config_file import is_config
from .experiment import load_experiment

log = logging.getLogger(__name__)

HOST = "127.0.0.1"


def ui(where: str | Path = "runs", *, tracking_uri: str | None = None, port: int = 5000, browser: bool = True) -> None:
    """Serve the store of a config file or an output folder on loopback, until interrupted."""
    output = Place.of(where)
    if is_config(where):
        experiment = load_experiment(where, need_tasks=False)
        output, tracking_uri = experiment.output, tracking_uri or experiment.tracking.uri
    store = Store.find(tracking_uri, output)
    if store.uri.startswith(("http://", "https://")):
        log.info("The runs are on an MLflow server, which has its own page: %s", without_login(store.uri))
        if browser:
            webbrowser.open(without_login(store.uri))
        return
    if store.folder and not Path(store.folder, STORE_FILE).exists():
        raise ConfigError(
            f"{store.folder} has no {STORE_FILE}. Train first, or name the config file or its output folder."
        )
    if _listening(port):
        raise ConfigError(f"Port {port} is in use. Choose another with --port.")

    command = [sys.executable, "-P", "-m", "mlflow", "server", "--host", HOST, "--port", str(port), "--workers", "1"]
    environment = mlflow_environment() | {"MLFLOW_BACKEND_STORE_URI": store.uri}  # a URI may hold a password
    log.info("Starting MLflow")
    with tempfile.TemporaryFile("w+") as messages:
        server = subprocess.Popen(command, env=environment, stdout=messages, stderr=messages, start_new_session=True)
        try:
            while server.poll() is None and not _listening(port):
                time.sleep(0.2)
            if server.poll() is None:
                log.info("MLflow is at http://%s:%d (Ctrl-C stops it)", HOST, port)
                if browser:
                    webbrowser.open(f"http://{HOST}:{port}")
            if server.wait():
                messages.seek(0)
                raise SeqloomError(f"MLflow stopped: {without_login(messages.read()[-1000:])}")
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGTERM)  # MLflow serves from a child of its own
            server.wait()


def _listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0
