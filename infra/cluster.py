"""Starting a private Ray, which listens on loopback, asks for a token and contacts nobody; or joining a cluster."""

import logging
import os
import re
import secrets
import socket
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import NonNegativeFloat, NonNegativeInt, field_validator

from ..errors import TrainingError
from ..settings import Settings
from . import stopping

log = logging.getLogger(__name__)

OBJECT_STORE_BYTES = 100 * 2**20  # data reaches workers through shards, not through Ray's store
CONNECT_SECONDS = 3


class ClusterSettings(Settings):
    address: str | None = None
    wait: NonNegativeFloat = 600
    """Seconds, for the cluster to answer and to have room."""
    restarts: NonNegativeInt = 5
    """In a row, with no new checkpoint between them."""

    @field_validator("address")
    @classmethod
    def _is_a_head(cls, address: str | None) -> str | None:
        if address is not None and not re.fullmatch(r"auto|([\w.-]+|\[[\w:]+\]):\d{1,5}", address):
            raise ValueError(
                "give the head's HOST:PORT, or `auto`, and run this on one of the cluster's nodes. From another "
                "machine, send the command with `ray job submit`."
            )
        return address

    @property
    def head(self) -> str | None:
        """A command that runs as a Ray job joins the cluster that runs it."""
        return self.address or (os.environ.get("RAY_ADDRESS") if "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ else None)


@contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {key: os.environ.get(key) for key in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for key, value in before.items():
            if value is None:
                os.environ.pop(key, None)
            else:
                os.environ[key] = value


_QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",  # a process of its own, whose notices the loop does not read
    "RAY_TRAIN_ENABLE_PRINT_PATCH": "0",
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",
    "RAY_TRAIN_METRICS_ENABLED": "0",
    "TORCH_CPP_LOG_LEVEL": "ERROR",
}
# Ray caches the first token that a process uses, so every cluster of this process has the same one.
_PRIVATE = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too, this makes Ray bind loopback
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(32),
    "RAY_worker_niceness": "0",  # by default workers yield to every other program, and starve on a busy machine
}


@contextmanager
def local_ray(workers: int) -> Iterator[None]:
    """Run the block on a Ray with room for `workers`, or on the one that this process has already started."""
    with environment(_QUIET | _PRIVATE):
        import ray

        if ray.is_initialized():
            yield
            return
        # Not under TMPDIR: Ray's sockets live here, and a socket's path may have only about 100 characters.
        with tempfile.TemporaryDirectory(prefix="seqloom-", dir="/tmp", ignore_cleanup_errors=True) as private:
            # Without this file in HOME, Ray's head asks the clouds' metadata addresses where it is running.
            Path(private, "ray_bootstrap_config.yaml").write_text("{}")
            home = str(Path.home())
            with _session():
                with environment({"HOME": private}), _out_of_the_process_group():
                    _init(
                        "local",
                        num_cpus=workers,
                        object_store_memory=OBJECT_STORE_BYTES,
                        include_dashboard=False,
                        runtime_env={"env_vars": {"HOME": home}},
                        _temp_dir=private,
                    )
                yield


@contextmanager
def joined(settings: ClusterSettings) -> Iterator[None]:
    """Run the block connected to the cluster, if there is one to join."""
    if (head := settings.head) is None:
        yield
        return
    with environment(_QUIET):
        import ray

        if ray.is_initialized():
            yield
            return
        if head != "auto":
            _await_head(head, settings.wait)
        with _session():
            try:
                _init(head)
            except Exception as error:  # Ray's have no common base
                raise TrainingError(
                    f"The Ray cluster at {head} cannot be joined ({' '.join(str(error).split())[:300]}). Run this on "
                    "one of its nodes, with its versions of Ray and Python, and its RAY_AUTH_TOKEN if it has one."
                ) from None
            yield


@contextmanager
def _session() -> Iterator[None]:
    """Whatever `log_to_driver` says, Ray reports dead workers and nodes on stdout, which is for results."""
    import ray
    from ray._private import worker

    before, worker._worker_logs_enabled = worker._worker_logs_enabled, False
    try:
        yield
    finally:
        ray.shutdown()
        worker._worker_logs_enabled = before


def _out_of_the_process_group() -> AbstractContextManager[object]:
    """A signal to the whole group, as `timeout` sends, would end Ray before the checkpoint is saved.

    On Linux, Ray's processes die with their parent in any group.
    """
    from unittest.mock import patch

    from ray._private import services

    apart = partial(services.ConsolePopen, start_new_session=sys.platform == "linux")
    return patch.object(services, "ConsolePopen", apart)


def _init(address: str, **options: Any) -> None:
    import ray
    from ray._private import ray_constants

    # Ray reads this at import, which may have come before us.
    ray_constants.ENABLE_RAY_CLUSTER = os.environ.get("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER") != "0"
    with stopping.handlers_restored():  # Ray installs one that ends the program
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR, **options)


def _await_head(head: str, wait: float) -> None:
    """Ray itself would try for minutes in silence."""
    (host, _, port), deadline, told = head.rpartition(":"), time.monotonic() + wait, False
    while True:
        try:
            return socket.create_connection((host.strip("[]"), int(port)), CONNECT_SECONDS).close()
        except (OSError, OverflowError) as error:
            problem = f"No Ray cluster answers at {head} ({error})"
        if time.monotonic() >= deadline:
            raise TrainingError(f"{problem}. Start it, or correct cluster.address.")
        if not told:
            told = True
            log.warning("%s. Waiting for up to %g s (cluster.wait)", problem, wait)
        time.sleep(1)
