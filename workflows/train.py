"""`train`: prepare, train or resume, keep the best weights, evaluate and log."""

import logging
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import replace
from typing import Any, Protocol

from filelock import FileLock, Timeout

from ..errors import ConfigError
from ..infra.journal import Journal, Record
from ..infra.places import Where
from ..infra.storage import in_use
from ..infra.tracking import Store, TrackedRun, forwarding
from ..trainers.checkpoint import Checkpoint
from ..trainers.job import Job
from ..trainers.launcher import launch
from ..trainers.machine import fit_to_machine
from .config_file import Config, Overrides
from .evaluate import score_splits
from .experiment import Experiment, load_experiment
from .model import load, save_model
from .plan import Plan, make_plan
from .prepare import prepared_set
from .runs import Run, check_fork, explain_new_run, flatten, fork_from

log = logging.getLogger(__name__)

FOLLOW_SECONDS = 0.2


class Watcher(Protocol):
    def begin(self, quotas: Mapping[str, int], done: Mapping[str, int]) -> None: ...
    def record(self, record: Record) -> None:
        """Called from another thread."""

    def end(self) -> None: ...


def train(
    config: Config,
    overrides: Overrides = (),
    *,
    resume: Where | None = None,
    fresh: bool = False,
    prepared: Where | None = None,
    tracking_uri: str | None = None,
    watcher: Watcher | None = None,
) -> dict[str, Any]:
    """Train the experiment. The same call again goes on from the last checkpoint, or finds the run done."""
    experiment = load_experiment(config, overrides)
    settings = fit_to_machine(experiment.train)
    if resume is not None and (fresh or prepared is not None):
        raise ConfigError("--resume uses the run's own checkpoint and shards. Leave out --fresh and --prepared.")
    parent = None if resume is None else Run.open(resume)
    fork = fork_from(parent, experiment) if parent and parent.changed_settings(experiment) else None
    shards = parent.prepared() if parent else prepared_set(experiment, prepared)
    with ExitStack() as locks:
        with in_use(shards.cache):  # until a run pins the shards, only this keeps `clean` from them
            plan = make_plan(experiment, shards)
            run = parent if parent and not fork else Run.locate(experiment, shards, fork)
            if fork:
                check_fork(fork, plan.mixture.quotas)
            elif not run.exists:
                explain_new_run(run, experiment, shards, fresh=fresh)
            locks.enter_context(_exclusive(run))
            if not run.exists:
                run.create(experiment, shards, fork)
        run.restore_journal()
        job = Job(folder=run, prepared=shards, blueprint=plan.blueprint, mixture=plan.mixture, settings=settings)
        if (result := run.result()) and run.model.exists():
            log.info("This run is already done: %s", run.path)
            with _tracked(run, experiment, job, tracking_uri):  # sends whatever MLflow missed
                return {"run": str(run.path), "resumed_from": result["updates"], **result}
        checkpoint = Checkpoint.latest(run.checkpoints)
        start = checkpoint.progress() if checkpoint else None
        Journal(run.journal).truncate(start.journal_bytes if start else 0)
        log.info("Run %s%s", run.path, f", going on from update {start.update:,}" if start else "")
        _report_losses_of_data(plan)
        with _tracked(run, experiment, job, tracking_uri):
            if not (start and start.finished(job)):
                with _watched(watcher, job, start.counts if start else dict.fromkeys(job.mixture.quotas, 0)):
                    launch(_with_intervals(job))
            result = _conclude(run, experiment, plan, job)
        return {"run": str(run.path), "resumed_from": start.update if start else 0, **result}


def _with_intervals(job: Job) -> Job:
    """By default a run validates about ten times, and logs about a thousand times if it is long enough."""
    settings, mixture = job.settings, job.mixture
    intervals = {
        "validate_every": settings.validate_every or min(max(-(-mixture.quotas[mixture.reference] // 10), 100), 10_000),
        "log_every": settings.log_every or min(max(mixture.total // 1000, 10), 100),
    }
    return replace(job, settings=settings.model_copy(update=intervals))


def _report_losses_of_data(plan: Plan) -> None:
    for task, streams in plan.blueprint.census.items():
        for census in streams.values():
            if dropped := census.dropped.get("too_long"):
                log.warning("%s: %d of %d rows are longer than max_tokens and are left out", task, dropped, census.read)
            if census.cut:
                log.warning(
                    "%s: %d of %d rows are cut at max_tokens, losing %d tokens",
                    task,
                    census.cut,
                    census.read,
                    census.tokens_cut,
                )


def _conclude(run: Run, experiment: Experiment, plan: Plan, job: Job) -> dict[str, Any]:
    checkpoint = Checkpoint.latest(run.checkpoints)
    assert checkpoint is not None
    progress, blueprint = checkpoint.progress(), job.blueprint
    best_update = progress.best_update if job.settings.select else None
    weights = checkpoint.tensors("best" if best_update else "weights")
    save_model(run.model, blueprint, job.prepared.vocabularies(blueprint.vocabs()), weights, job.mixture.reference)
    log.info("Scoring the weights of update %d", best_update or progress.update)
    scores = score_splits(load(run.model, device=job.settings.device), job.prepared, blueprint.tasks)
    final = {
        f"{task}/final/{split}/{metric}": value
        for task, splits in scores.items()
        for split, metrics in splits.items()
        for metric, value in metrics.items()
    }
    Journal(run.journal).append(Record("final", progress.update, time.time(), final))
    tasks = plan.report(experiment, progress.counts)
    result = {
        "updates": progress.update,
        "best_update": best_update,
        "stopped_early": progress.update < job.mixture.total,
        "tasks": {name: report | {"metrics": scores.get(name, {})} for name, report in tasks.items()},
    }
    run.save_journal()
    run.finish(result)
    return result


@contextmanager
def _exclusive(run: Run) -> Iterator[None]:
    run.local.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(run.local / "driver.lock").acquire(blocking=False)
    except Timeout:
        raise ConfigError(f"Another process is training {run.path}. Wait for it, or stop it.") from None
    with lock:
        with FileLock(run.worker_lock):
            pass
        yield


def _tracked(run: Run, experiment: Experiment, job: Job, uri: str | None) -> AbstractContextManager[None]:
    if not experiment.tracking.enabled:
        return nullcontext()
    record, manifest = run.record(), job.prepared.manifest
    data = {
        c: {split: stored.fingerprint for split, stored in splits.items()} for c, splits in manifest.corpora.items()
    }
    params = flatten({**record.settings, "data": data, "quotas": job.mixture.quotas, "forked_from": record.forked_from})
    tags = flatten({"seqloom": {"run": str(run.path), "data": record.data, "workers": job.settings.workers}})
    tracked = TrackedRun(record.identity, experiment.name, run.path.name, str(run.journal), params, tags)
    return forwarding(Store.find(uri or experiment.tracking.uri, experiment.output), tracked)


@contextmanager
def _watched(watcher: Watcher | None, job: Job, done: Mapping[str, int]) -> Iterator[None]:
    if watcher is None:
        yield
        return
    journal, stopping = Journal(job.folder.journal, read_from=job.folder.journal.stat().st_size), threading.Event()

    def follow() -> None:
        last = False
        while not last:
            last = stopping.wait(FOLLOW_SECONDS)
            for record in journal.read_new():
                watcher.record(record)

    watcher.begin(job.mixture.quotas, done)
    thread = threading.Thread(target=follow, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopping.set()
        thread.join()
        watcher.end()
