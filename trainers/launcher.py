"""Where the loop runs: in this process for one worker, because Ray Train is slow to start; else under Ray Train.

Each attempt is one `fit` of a fixed size, and the driver decides what follows it. Ray's own restarts would retry users'
errors too, and its resizing would lose the work since the last checkpoint.
"""

import logging
import os
import tempfile
import threading
import time
from concurrent.futures import Future, wait
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from ..errors import TrainingError
from ..infra import stopping
from ..infra.cluster import ClusterSettings, local_ray
from ..infra.copies import LIMIT_VARIABLE
from ..infra.desk import POLL_SECONDS, Office, answer
from ..infra.nodes import await_room, granted, on_node, requesting
from .checkpoint import rewind
from .job import JOURNAL, Job
from .loop import run_worker
from .machine import needs_of
from .ranks import Ranks
from .worker import ray_worker

log = logging.getLogger(__name__)

LEAST_SECONDS_BEFORE_GROWING = 30


class _Lost(Exception):
    """A worker, a node or a connection failed."""


def launch(job: Job, cluster: ClusterSettings) -> None:
    """Train to the end. A signal is raised once a checkpoint is saved. A cluster must have been joined."""
    most = job.settings.worker_range[1]
    with stopping.deferred():
        if most == 1 and job.settings.launcher == "auto" and not cluster.head:
            run_worker(job, Ranks(torch.device(job.settings.device)), job.folder.desk())
        else:
            with nullcontext() if cluster.head else local_ray(most):
                _supervise(job, cluster)


def _supervise(job: Job, cluster: ClusterSettings) -> None:
    (least, most), failures = job.settings.worker_range, 0
    needs = needs_of(job.settings, cluster)
    while True:
        workers, lost = await_room(least, most, needs, cluster.wait), None
        log.info("Starting Ray Train with %d worker%s", workers, "s" * (workers > 1))
        try:
            if _attempt(job, workers, needs, cluster):
                return
        except _Lost as error:
            lost = error
        if stopping.requested():
            return
        checkpoint = rewind(job.folder)
        failures = (failures if (start := checkpoint and checkpoint.folder) == job.start else 0) + bool(lost)
        job = replace(job, start=start)
        if failures > cluster.restarts:
            raise TrainingError(
                f"Training failed {failures} times with no new checkpoint (cluster.restarts). The last time: {lost}\n"
                "The same command goes on from the last checkpoint."
            )
        if lost:
            update = checkpoint.progress().update if checkpoint else 0
            log.warning("A worker was lost. Going on from update %s", f"{update:,}")


def _attempt(job: Job, workers: int, needs: dict[str, float], cluster: ClusterSettings) -> bool:
    """Whether the run has finished. If not, it was stopped at a checkpoint, for a signal or to take more workers."""
    import ray
    from ray.train import TrainingFailedError

    with ExitStack() as held:
        scratch = Path(held.enter_context(tempfile.TemporaryDirectory(prefix="seqloom-")))
        here = on_node(ray.get_runtime_context().get_node_id())
        office: Any = ray.remote(Office).options(**here).remote(job.folder.journal, job.folder.path / JOURNAL)
        held.callback(ray.kill, office)
        one_machine = not cluster.head and len(ray.nodes()) == 1
        worker = partial(ray_worker, job, office, scratch / "rendezvous" if one_machine else None)
        fit = _in_background(_trainer(worker, workers, needs, scratch, private=one_machine).fit)
        spare, met_at, growing = None, 0.0, False
        while not wait([fit], POLL_SECONDS).done:
            state = answer(office.exchange.remote(stop=growing or stopping.requested()))
            if spare is None and state.arrived == workers:  # any sooner, these requests would take the workers' room
                spare = held.enter_context(requesting(job.settings.worker_range[1] - workers, needs))
                met_at = time.monotonic()
            if spare and time.monotonic() > met_at + LEAST_SECONDS_BEFORE_GROWING and granted(spare):
                growing = True
        if error := answer(office.exchange.remote(stop=True, close=True)).error:
            raise error
        try:
            return fit.result().return_value
        except TrainingFailedError as failure:
            raise _Lost(str(failure)) from None


def _trainer(worker: partial[bool], workers: int, needs: dict[str, float], storage: Path, *, private: bool) -> Any:
    from ray.train import FailureConfig, RunConfig, ScalingConfig
    from ray.train.backend import Backend, BackendConfig
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

    # Ray's torch backend opens its rendezvous on every interface, so the workers arrange their own.
    class Plain(Backend):
        share_cuda_visible_devices = True  # NCCL must see the other GPUs to use direct links to them

    class PlainConfig(BackendConfig):
        @property
        def backend_cls(self) -> Any:
            return Plain

    # Each starts a process, which takes seconds: one for Ray Data, and one that guards a shared cluster's resources.
    unused = {"DatasetsCallback"} | ({"PlacementGroupCleanerCallback"} if private else set())

    class Trainer(DataParallelTrainer):
        def _create_default_callbacks(self) -> list[Any]:
            return [found for found in super()._create_default_callbacks() if type(found).__name__ not in unused]

    variables = {name: os.environ[name] for name in (LIMIT_VARIABLE, "TORCH_CPP_LOG_LEVEL") if name in os.environ}
    return Trainer(
        lambda: worker(),
        backend_config=PlainConfig(),
        scaling_config=ScalingConfig(num_workers=workers, use_gpu="GPU" in needs, resources_per_worker=needs),
        run_config=RunConfig(
            storage_path=str(storage),
            failure_config=FailureConfig(max_failures=0, controller_failure_limit=0, max_preemption_failures=0),
            worker_runtime_env={"env_vars": variables},
        ),
    )


def _in_background(function: Any) -> Future[Any]:
    """On the main thread Ray Train would take over Ctrl-C, and an executor's thread would hold up the exit."""
    outcome = Future[Any]()

    def run() -> None:
        try:
            outcome.set_result(function())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return outcome
