"""What the nodes of a running Ray have, what they can see, and reserving room on them."""

import logging
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from ..errors import ConfigError, TrainingError
from . import stopping
from .places import Place
from .storage import TEMPORARY, write_text

log = logging.getLogger(__name__)

PROBE_SECONDS, VISIBLE_SECONDS = 30, 3
SETTLE_SECONDS, LOOK_SECONDS = 2, 0.05


class Room(NamedTuple):
    cpus: list[int]
    """Of each node."""
    free_cpus: int
    gpus: int

    @classmethod
    def of_cluster(cls) -> "Room":
        import ray

        cpus = [int(node["Resources"]["CPU"]) for node in _working_nodes()]
        return cls(cpus, int(ray.available_resources().get("CPU", 0)), int(ray.cluster_resources().get("GPU", 0)))

    def threads_each(self, workers: int) -> int:
        """The most with which that many workers fit."""
        counts = range(1, self.free_cpus // workers + 1)
        return max((n for n in counts if sum(cpus // n for cpus in self.cpus) >= workers), default=1)

    def warn_if_short(self, workers: int, needs: Mapping[str, float]) -> None:
        fitting = min(sum(cpus // int(needs["CPU"]) for cpus in self.cpus), self.gpus if "GPU" in needs else workers)
        if fitting < workers:
            log.warning("%s, even when it is idle", shortage(fitting, workers, needs))


def on_node(identity: str) -> dict[str, Any]:
    """The options of a task or an actor that runs there and takes none of its room."""
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    return {"num_cpus": 0, "scheduling_strategy": NodeAffinitySchedulingStrategy(identity, soft=False)}


def not_shared(place: Place, node: str, problem: str) -> ConfigError:
    return ConfigError(
        f"The node {node} cannot use {place} ({problem}). Give an `output` that all nodes share: a network folder at "
        "the same path, or a URI such as s3://, with credentials on every node."
    )


def check_shared(output: Place) -> None:
    """Every node that may get a worker reads a new file in the folder."""
    import ray
    from ray.exceptions import RayError, RayTaskError

    write_text(probe := output / f".{uuid.uuid4().hex}{TEMPORARY}", "")
    try:
        task = ray.remote(max_retries=0)(_problem)
        calls = {task.options(**on_node(node["NodeID"])).remote(probe): node for node in _working_nodes()}
        ready, _ = ray.wait(list(calls), num_returns=len(calls), timeout=PROBE_SECONDS) if calls else ([], [])
        for call, node in calls.items():
            address = node["NodeManagerAddress"]
            try:
                problem: Any = ray.get(call) if call in ready else f"no answer in {PROBE_SECONDS} s"
            except RayTaskError as error:
                reason = str(error).strip().splitlines()[-1]
                raise ConfigError(f"The node {address} cannot run Seqloom ({reason}). Install this version.") from None
            except RayError:  # it has just died
                continue
            if problem and node["NodeID"] in {alive["NodeID"] for alive in _working_nodes()}:
                raise not_shared(output, address, problem)
    finally:
        with suppress(OSError):
            probe.remove()


def _problem(probe: Place) -> str | None:
    deadline = time.monotonic() + VISIBLE_SECONDS
    try:
        while probe not in (entry.place for entry in probe.parent.list()):  # a listing renews what NFS remembers
            if time.monotonic() > deadline:
                return "a file that was just written there is missing"
            time.sleep(0.2)
        write_text(probe, "")
    except OSError as error:
        return str(error)
    return None


def _working_nodes() -> list[dict[str, Any]]:
    import ray

    return [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]


@contextmanager
def requesting(count: int, needs: Mapping[str, float]) -> Iterator[list[Any]]:
    """Ask for room for that many workers, one by one. An autoscaler sees the requests that are not met."""
    from ray.util import placement_group, remove_placement_group

    groups = [placement_group([dict(needs)]) for _ in range(count)]
    try:
        yield groups
    finally:
        for group in groups:
            remove_placement_group(group)


def granted(groups: list[Any]) -> int:
    from ray.util import placement_group_table

    return sum(placement_group_table(group)["state"] == "CREATED" for group in groups)


def await_room(least: int, most: int, needs: Mapping[str, float], wait: float) -> int:
    """How many workers can start now."""
    began, told = time.monotonic(), False
    with requesting(most, needs) as groups:
        while (count := granted(groups)) < most:
            stopping.check()
            if (waited := time.monotonic() - began) > SETTLE_SECONDS:
                if count >= least:
                    break
                if waited > wait:
                    remedy = "Lower train.workers or train.threads, add nodes, or raise cluster.wait"
                    raise TrainingError(f"{shortage(count, least, needs)}, after {wait:g} s. {remedy}.")
                if not told:
                    told = True
                    log.warning("%s. Waiting for up to %g s (cluster.wait)", shortage(count, least, needs), wait)
            time.sleep(LOOK_SECONDS)
    return count


def shortage(count: int, least: int, needs: Mapping[str, float]) -> str:
    each = " and ".join(f"{amount:g} {resource}" for resource, amount in needs.items())
    return f"The cluster has room for {count} of the {least} workers needed, with {each} each"
