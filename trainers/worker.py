"""One Ray Train worker: meeting the others, running the loop, and telling the driver which errors are final."""

import os
import socket
import traceback
from pathlib import Path
from typing import Any

import torch
from torch import distributed

from ..errors import SeqloomError, TrainingError
from ..infra.desk import RemoteDesk, answer
from ..infra.nodes import not_shared
from ..infra.storage import is_full_disk
from .job import Job
from .loop import run_worker
from .ranks import PeerLost, Ranks, talking


def ray_worker(job: Job, office: Any, rendezvous: Path | None) -> bool:
    """Workers on one machine meet through the `rendezvous` file. Returns whether the run has finished."""
    from ray.exceptions import RayError
    from ray.train import get_context
    from ray.util import get_node_ip_address

    context, device = get_context(), torch.device("cpu")
    try:
        for place in (place for place in job.inputs if not place.exists()):  # a node may have joined late
            raise not_shared(place, get_node_ip_address(), "it is missing")
        if job.settings.device == "cuda":
            from ray.train.torch import get_device

            torch.cuda.set_device(device := get_device())
        ranks = Ranks(device, context.get_world_rank(), context.get_world_size())
        with talking():
            _meet(ranks, rendezvous)
        office.arrive.remote()
        finished = run_worker(job, ranks, RemoteDesk(office, listening=ranks.rank == 0))
    except Exception as error:
        if isinstance(error, SeqloomError) or is_full_disk(error):
            answer(office.fail.remote(error))
        elif not isinstance(error, PeerLost | RayError | OSError):
            answer(office.fail.remote(TrainingError(f"A worker failed:\n{traceback.format_exc().strip()}")))
        raise
    distributed.destroy_process_group()
    return finished


def _meet(ranks: Ranks, rendezvous: Path | None) -> None:
    """Everything listens on the address that Ray knows this node by, and on no other."""
    import psutil
    from ray.train.collective import broadcast_from_rank_zero
    from ray.util import get_node_ip_address

    address = "127.0.0.1" if rendezvous else get_node_ip_address()
    for name, found in psutil.net_if_addrs().items():
        for variable in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME") if address in (a.address for a in found) else ():
            if rendezvous or variable not in os.environ:
                os.environ[variable] = name
    if rendezvous:
        store = distributed.FileStore(str(rendezvous), ranks.size)
    elif ranks.rank == 0:
        server = socket.create_server((address, 0), family=socket.AF_INET6 if ":" in address else socket.AF_INET)
        host, port = broadcast_from_rank_zero(server.getsockname()[:2])
        store = distributed.TCPStore(host, port, ranks.size, True, master_listen_fd=server.detach())
    else:
        host, port = broadcast_from_rank_zero(("", 0))
        store = distributed.TCPStore(host, port, ranks.size)
    backend = "nccl" if ranks.device.type == "cuda" else "gloo"
    distributed.init_process_group(backend, store=store, rank=ranks.rank, world_size=ranks.size)
