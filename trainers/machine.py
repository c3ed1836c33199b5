"""Choosing the device, and setting up a process for speed."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from ..errors import ConfigError
from ..infra.cluster import ClusterSettings
from ..infra.nodes import Room
from .settings import TrainSettings

GPU_WORKER_THREADS = 4


def choose_device(wanted: str = "auto") -> torch.device:
    if wanted not in ("auto", "cpu", "cuda"):
        raise ConfigError(f"Unknown device {wanted!r}. Use auto, cpu or cuda.")
    if wanted == "cuda" and not torch.cuda.is_available():
        raise ConfigError("The device is cuda, but PyTorch finds no GPU. Use cpu, or install a CUDA build.")
    return torch.device("cuda" if wanted != "cpu" and torch.cuda.is_available() else "cpu")


def uses_bf16(precision: str, device: torch.device) -> bool:
    """A CPU without bf16 units emulates them, at a fifth of the speed of fp32."""
    if precision in ("fp32", "bf16"):
        return precision == "bf16"
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return precision == "fastest" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def capacity() -> tuple[int, int]:
    """The cores and the GPUs that this process may use."""
    return min(torch.get_num_threads(), os.cpu_count() or 1), torch.cuda.device_count()


def fit_to_machine(settings: TrainSettings) -> TrainSettings:
    """The settings with the device, the workers and each worker's threads decided. A range takes what there is."""
    device, (least, most), cores = choose_device(settings.device).type, settings.worker_range, capacity()[0]
    gpus = torch.cuda.device_count() if device == "cuda" else 0
    if 0 < gpus < least:
        raise ConfigError(f"train.workers is {least}, but each needs a GPU and there are {gpus}. Lower it.")
    workers = max(least, min(most, gpus or cores // (settings.threads or 1))) if settings.workers else max(gpus, 1)
    threads = settings.threads or max(1, cores // workers)
    return settings.model_copy(update={"device": device, "workers": workers, "threads": threads})


def fit_to_cluster(settings: TrainSettings, room: Room) -> TrainSettings:
    """The same for a cluster, where a range stays one."""
    on_gpus = settings.device == "cuda" or (settings.device == "auto" and room.gpus > 0)
    settings = settings.model_copy(update={"workers": settings.workers or max(room.gpus * on_gpus, 1)})
    most = settings.worker_range[1]
    fitting = room.threads_each(min(most, room.gpus or most) if on_gpus else most)  # new GPUs bring their own CPUs
    threads = settings.threads or (min(fitting, GPU_WORKER_THREADS) if on_gpus else fitting)
    return settings.model_copy(update={"device": "cuda" if on_gpus else "cpu", "threads": threads})


def needs_of(settings: TrainSettings, cluster: ClusterSettings) -> dict[str, float]:
    """What a worker asks of Ray. On one machine, threads are the user's affair."""
    cpus = settings.threads if cluster.head and settings.threads else 1
    return {"CPU": cpus, "GPU": 1} if settings.device == "cuda" else {"CPU": cpus}


@contextmanager
def tuned(threads: int | None = None) -> Iterator[None]:
    """Gradients that fade to denormal numbers make long recurrences many times slower, so they are flushed to zero."""
    before = torch.get_num_threads()
    torch.set_flush_denormal(True)
    torch.set_num_threads(threads or before)
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        torch.set_num_threads(before)
        torch.set_flush_denormal(False)
