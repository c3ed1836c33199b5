"""Where the loop runs: in this process for one worker, because Ray Train is slow to start; else under Ray Train."""

import logging
import os
import socket
import tempfile
from pathlib import Path

import torch
from torch import distributed

from ..errors import SeqloomError, TrainingError
from ..infra.cluster import local_ray
from .job import Job
from .loop import run_worker
from .ranks import Ranks

log = logging.getLogger(__name__)


def launch(job: Job) -> None:
    workers = job.settings.workers or 1
    if workers == 1 and job.settings.launcher == "auto":
        run_worker(job, Ranks(torch.device(job.settings.device)))
        return
    log.info("Starting Ray Train with %d worker%s", workers, "s" * (workers > 1))
    with local_ray(workers), tempfile.TemporaryDirectory(prefix="seqloom-") as scratch:
        _fit(job, workers, Path(scratch))


def _fit(job: Job, workers: int, scratch: Path) -> None:
    from ray.train import FailureConfig, RunConfig, ScalingConfig, TrainingFailedError
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

    # Ray's torch backend opens its rendezvous on every interface, so workers meet through a file instead.
    trainer = DataParallelTrainer(
        lambda: _ray_worker(job, scratch / "rendezvous"),
        scaling_config=ScalingConfig(num_workers=workers, use_gpu=job.settings.device == "cuda"),
        run_config=RunConfig(
            storage_path=str(scratch), failure_config=FailureConfig(max_failures=0, controller_failure_limit=0)
        ),
    )
    try:
        error = trainer.fit().return_value
    except TrainingFailedError as failure:
        raise TrainingError(f"{failure}\nThe same command goes on from the last checkpoint.") from None
    except SystemExit:  # Ray's answer to Ctrl-C, with the status of a success
        raise KeyboardInterrupt from None
    if error is not None:
        raise error


def _ray_worker(job: Job, rendezvous: Path) -> SeqloomError | None:
    """Our own errors are raised by all ranks alike, and are returned so that they reach the user without a trace."""
    from ray.train import get_context

    context = get_context()
    device, backend = torch.device("cpu"), "gloo"
    if job.settings.device == "cuda":
        from ray.train.torch import get_device

        device, backend = get_device(), "nccl"
        torch.cuda.set_device(device)
    ranks = Ranks(device, context.get_world_rank(), context.get_world_size())
    loopback = next(name for _, name in socket.if_nameindex() if name in ("lo", "lo0"))
    os.environ.update(GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback)
    distributed.init_process_group(backend, f"file://{rendezvous}", rank=ranks.rank, world_size=ranks.size)
    try:
        run_worker(job, ranks)
    except SeqloomError as error:
        return error
    finally:
        distributed.destroy_process_group()
    return None
