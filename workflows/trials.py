"""The trials of a sweep, and running them side by side on Ray."""

import logging
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from logging.handlers import BufferingHandler
from typing import Any, NamedTuple

from ..errors import SeqloomError, TrainingError
from ..infra import stopping
from ..infra.cluster import local_ray
from ..infra.desk import POLL_SECONDS
from ..infra.journal import Journal, Record
from ..infra.nodes import Room
from ..infra.places import Place
from ..infra.tracking import TrackedRun
from ..trainers.machine import capacity, fit_to_cluster, fit_to_machine
from .experiment import Experiment
from .following import Nesting
from .grid import label_of
from .runs import Run
from .train import train_experiment

log = logging.getLogger(__name__)

NOTE_SECONDS, STOP_SECONDS = 60, 120


@dataclass
class Trial:
    values: dict[str, Any]
    """Of the keys that vary."""
    experiment: Experiment | None = None
    shards: Place | None = None
    run: Run | None = None
    result: dict[str, Any] | None = None
    error: SeqloomError | None = None

    @property
    def seed(self) -> int | None:
        return self.experiment and self.experiment.seed

    @property
    def label(self) -> str:
        return label_of(self.values)

    @property
    def name(self) -> str:
        return label_of(self.values | {"seed": self.seed})

    @property
    def outcome(self) -> str:
        if self.experiment is None or self.result is None:
            return f"failed: {self.error}"
        task, _, metric = (self.experiment.train.select or "").partition(".")
        return f"valid {task}.{metric} {self.scores(task)['valid'][metric]:.4g}" if task else "done"

    @property
    def position(self) -> str:
        return f"{self.name} at update {max((record.update for record in self.records()), default=0):,}"

    def scores(self, task: str) -> dict[str, dict[str, float]]:
        return self.result["tasks"].get(task, {}).get("metrics", {}) if self.result else {}

    def records(self) -> list[Record]:
        return Journal(self.run.journal).read_new() if self.run and self.run.journal.exists() else []


class Order(NamedTuple):
    trial: Trial
    experiment: Experiment
    options: dict[str, Any]


Outcome = dict[str, Any] | SeqloomError


def run_trials(trials: Sequence[Trial], parallel: int | None, parent: TrackedRun, **options: Any) -> None:
    """Give each trial its result or its error. Trials that are the same run, such as on other workers, train once."""
    same_run: dict[Run, list[Trial]] = {}
    pending, finished = list[Order](), list[Order]()
    for trial in trials:
        if trial.run and trial.experiment:
            if trial.run not in same_run:
                own = {"prepared": trial.shards, "nesting": Nesting(parent, trial.name)}
                (finished if trial.run.result() else pending).append(Order(trial, trial.experiment, options | own))
            same_run.setdefault(trial.run, []).append(trial)
    log.info("%d trials to run, and %d already done", len(pending), len(finished))

    def settle(trial: Trial, outcome: Outcome) -> None:
        assert trial.run is not None
        for same in same_run[trial.run]:
            same.error, same.result = (outcome, None) if isinstance(outcome, SeqloomError) else (None, outcome)

    run = _on_cluster if any(order.experiment.cluster.head for order in pending) else _on_ray
    with stopping.deferred():
        for number, (trial, outcome) in enumerate(run(pending, parallel) if pending else (), 1):
            settle(trial, outcome)
            log.info("[%d/%d] %s: %s", number, len(pending), trial.name, trial.outcome)
    with ThreadPoolExecutor(capacity()[0]) as pool:  # these only send what MLflow lacks
        for order, outcome in zip(finished, pool.map(lambda order: _train(*order[1:]), finished), strict=True):
            settle(order.trial, outcome)


def _on_cluster(orders: Sequence[Order], parallel: int | None) -> Iterator[tuple[Trial, Outcome]]:
    """Each trial is driven from a thread here, since only this machine need reach the MLflow store."""
    room, settings = Room.of_cluster(), [order.experiment.train for order in orders]
    workers, threads = max(s.worker_range[1] for s in settings), max(s.threads or 1 for s in settings)
    on_gpus = any(fit_to_cluster(s, room).device == "cuda" for s in settings)
    slots = room.gpus if on_gpus else sum(cpus // threads for cpus in room.cpus)
    parallel = min(parallel or max(1, slots // workers), len(orders))
    share = fit_to_cluster(settings[0].model_copy(update={"workers": parallel * workers}), room).threads

    def train(experiment: Experiment, options: Mapping[str, Any]) -> Outcome:
        stopping.check()
        own = {"workers": experiment.train.workers or 1, "threads": experiment.train.threads or share}
        return _train(experiment.model_copy(update={"train": experiment.train.model_copy(update=own)}), options)

    with ThreadPoolExecutor(parallel) as pool:
        running = {pool.submit(train, *order[1:]): order.trial for order in orders}
        yield from ((running[future], future.result()) for future in as_completed(running))


def _on_ray(orders: Sequence[Order], parallel: int | None) -> Iterator[tuple[Trial, Outcome]]:
    """Many one-thread trials get more done than a few with many threads, so threads only fill what is left."""
    settings, (cores, gpus) = [order.experiment.train for order in orders], capacity()
    workers, on_gpus = (
        max(s.worker_range[0] for s in settings),
        any(fit_to_machine(s).device == "cuda" for s in settings),
    )
    room = max(1, (gpus if on_gpus else cores // max(s.threads or 1 for s in settings)) // workers)
    parallel = min(parallel or room, room if on_gpus else len(orders), len(orders))
    threads, waiting, running, warned = max(1, cores // (parallel * workers)), list(orders), {}, set[str]()
    with local_ray(parallel * workers):
        import ray
        from ray.exceptions import RayError

        task = ray.remote(max_retries=0)(_train_on_worker)
        while waiting or running:
            while waiting and len(running) < parallel:
                trial, experiment, options = waiting.pop(0)
                train = experiment.train
                train = train.model_copy(update={"workers": train.worker_range[0], "threads": train.threads or threads})
                alone = train.workers == 1 and train.launcher == "auto"  # else Ray Train's workers take the resources
                needs = {"num_cpus": int(alone), "num_gpus": int(alone and fit_to_machine(train).device == "cuda")}
                running[task.options(**needs).remote(experiment.model_copy(update={"train": train}), options)] = trial
            ready, deadline = [], time.monotonic() + NOTE_SECONDS
            while not (ready or stopping.requested()) and time.monotonic() < deadline:
                ready, _ = ray.wait(list(running), timeout=POLL_SECONDS)
            if stopping.requested():
                for reference in running:
                    ray.cancel(reference, recursive=False)  # which reaches the trial as Ctrl-C
                ray.wait(list(running), num_returns=len(running), timeout=STOP_SECONDS)
                return
            if not ready:
                log.info("Running: %s", "; ".join(trial.position for trial in running.values()))
            for reference in ready:
                try:
                    outcome, warnings = ray.get(reference)
                except RayError as error:  # a crash, or a worker that the system killed
                    outcome, warnings = TrainingError(str(error).strip()), []
                for warning in (warning for warning in warnings if warning not in warned):
                    log.warning("%s", warning)
                warned.update(warnings)
                yield running.pop(reference), outcome


def _train_on_worker(experiment: Experiment, options: Mapping[str, Any]) -> tuple[Outcome, list[str]]:
    notes, kept = logging.getLogger("seqloom"), BufferingHandler(capacity=1000)
    notes.addHandler(kept)
    try:
        return _train(experiment, options), [r.getMessage() for r in kept.buffer if r.levelno >= logging.WARNING]
    finally:
        notes.removeHandler(kept)


def _train(experiment: Experiment, options: Mapping[str, Any]) -> Outcome:
    try:
        return train_experiment(experiment, **options)
    except SeqloomError as error:
        return error
