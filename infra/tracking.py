"""MLflow as training sees it: where the store is, and a process beside the run that feeds it."""

import json
import logging
import os
import re
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from ..settings import Settings
from .places import SECRET_OPTION, Place

log = logging.getLogger(__name__)

FINAL_WAIT_SECONDS, SLOW_BYTES_A_SECOND = 120, 2**20
STORE_FILE = "mlflow.db"


class TrackingSettings(Settings):
    enabled: bool = True
    uri: str | None = None
    models: bool = True


class Store(NamedTuple):
    uri: str
    folder: str | None
    """The folder of the embedded store, or None for a store of the user's own."""

    @classmethod
    def find(cls, uri: str | None, output: Place) -> "Store":
        """SQLite needs a disk, so with a remote `output` the embedded store is in ./runs."""
        if uri := uri or os.environ.get("MLFLOW_TRACKING_URI"):
            return cls(uri, None)
        folder = Path(output if output.is_local else "runs").absolute()
        return cls(sqlite_uri(folder / STORE_FILE), str(folder))


class TrackedRun(NamedTuple):
    identity: str
    experiment: str
    name: str
    journal: str
    params: Mapping[str, str]
    tags: Mapping[str, str]
    artifacts: str
    """A folder, whose files are logged."""
    main_metrics: Mapping[str, str]
    """By task. If there are any, plots of the journal are drawn into that folder."""
    parent: "TrackedRun | None" = None
    model: str | None = None
    """A model folder, which is logged if the run finishes."""


def sqlite_uri(file: Path) -> str:
    return f"sqlite:///{quote(str(file), safe='/ ')}"


def without_login(text: str) -> str:
    """The text without the logins of its URIs, and without the secrets among their options."""
    text = re.sub(r"(?<=://)[^\s/@]*:\S*@|(?:(?<=http://)|(?<=https://))[^\s/]*@", "", text)
    return re.sub(rf"([?&;]{SECRET_OPTION}=)[^\s&;]*", r"\1...", text, flags=re.IGNORECASE)


def mlflow_environment() -> dict[str, str]:
    """MLflow reports usage to its makers, fetches a model catalogue and waits minutes on a dead server by default."""
    return {
        "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
        "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
        "MLFLOW_MODEL_CATALOG_URI": "",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        **os.environ,
        "MLFLOW_DISABLE_TELEMETRY": "true",
    }


def _upload_seconds(run: TrackedRun) -> float:
    with suppress(OSError):
        files = Place.of(run.model).list() if run.model else []
        return sum(file.info().size or 0 for file, _ in files) / SLOW_BYTES_A_SECOND
    return 0


@contextmanager
def forwarding(store: Store, run: TrackedRun) -> Iterator[None]:
    """Forward the run's journal while the block runs. No failure of MLflow reaches the block.

    A process, not a thread: MLflow then shares neither the interpreter lock, the memory nor the log of training.
    """
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", f"{__package__}.forwarder"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=mlflow_environment(),
        text=True,
        start_new_session=True,  # Ctrl-C must not end it before it has sent the last records
    )
    assert process.stdin is not None
    with suppress(BrokenPipeError):
        print(json.dumps([store, run]), file=process.stdin, flush=True)
    status = "FAILED"
    try:
        yield
        status = "FINISHED"
    except KeyboardInterrupt:
        status = "KILLED"
        raise
    finally:
        try:
            reason, _ = process.communicate(f"{status}\n", timeout=FINAL_WAIT_SECONDS + _upload_seconds(run))
        except subprocess.TimeoutExpired:
            process.kill()
            reason = "no answer"
        if process.wait():
            log.warning(
                "MLflow did not get all the metrics (%s). They are in %s, and the same command sends them again.",
                reason.strip() or "MLflow could not be started",
                run.journal,
            )
