"""An embedded Ray that listens on loopback, asks for a token and contacts nobody."""

import logging
import os
import secrets
import signal
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

OBJECT_STORE_BYTES = 100 * 2**20  # data reaches workers through shards, not through Ray's store


@contextmanager
def _environment(values: Mapping[str, str]) -> Iterator[None]:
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


@contextmanager
def _signal_handlers_restored() -> Iterator[None]:
    """Ray installs handlers that end the program, and leaves them behind."""
    before = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in before.items():
            if signal.getsignal(number) is not handler:
                signal.signal(number, handler)


# Ray caches the first token that a process uses, so every cluster of this process has the same one.
_PRIVATE = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too, this makes Ray bind loopback
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(32),
    "RAY_worker_niceness": "0",  # by default workers yield to every other program, and starve on a busy machine
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_TRAIN_ENABLE_PRINT_PATCH": "0",
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",
    "RAY_TRAIN_METRICS_ENABLED": "0",
    "TRAIN_ENABLE_SHARE_CUDA_VISIBLE_DEVICES": "1",  # NCCL must see the other GPUs to use direct links to them
    "TORCH_CPP_LOG_LEVEL": "ERROR",
}


@contextmanager
def local_ray(workers: int) -> Iterator[None]:
    """Run the block on a Ray with room for `workers`, or on the one that this process has already started."""
    with _environment(_PRIVATE), _signal_handlers_restored():
        import ray
        from ray._private import ray_constants

        if ray.is_initialized():
            yield
            return
        ray_constants.ENABLE_RAY_CLUSTER = False  # read at import, which the caller may have done before us
        # Not under TMPDIR: Ray's sockets live here, and a socket's path may have only about 100 characters.
        with tempfile.TemporaryDirectory(prefix="seqloom-", dir="/tmp", ignore_cleanup_errors=True) as private:
            # Without this file in HOME, Ray's head asks the clouds' metadata addresses where it is running.
            Path(private, "ray_bootstrap_config.yaml").write_text("{}")
            home = str(Path.home())
            try:
                with _environment({"HOME": private}):
                    ray.init(
                        address="local",
                        num_cpus=workers,
                        object_store_memory=OBJECT_STORE_BYTES,
                        include_dashboard=False,
                        log_to_driver=False,
                        logging_level=logging.ERROR,
                        runtime_env={"env_vars": {"HOME": home}},
                        _temp_dir=private,
                    )
                yield
            finally:
                ray.shutdown()
