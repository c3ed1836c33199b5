"""`train`: prepare, train or resume, keep the best weights, evaluate and log."""

import logging
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

from filelock import FileLock

from ..errors import ConfigError
from ..infra.journal import Journal, Record
from ..infra.places import Where
from ..infra.storage import exclusive, in_use
from ..infra.tracking import Store, TrackedRun, forwarding
from ..schedulers.mixture import Mixer
from ..shards.manifest import Prepared
from ..trainers.checkpoint import Checkpoint, write_tensors
from ..trainers.job import Job
from ..trainers.launcher import launch
from ..trainers.machine import fit_to_machine, tuned
from .config_file import Config, Overrides
from .evaluate import score_run
from .experiment import Experiment, load_experiment
from .model import load
from .plan import Plan, make_plan
from .prepare import prepared_set
from .runs import Fork, Run, check_fork, explain_new_run, flatten, fork_from, refuse_to_abandon, unfinished
from .saved import SavedModel
from .stages import carried_over
from .word_files import store_word_vectors

log = logging.getLogger(__name__)

FOLLOW_SECONDS = 0.2


class Nesting(NamedTuple):
    """Where a run stands in MLflow: under which run, and by what name."""

    parent: TrackedRun
    name: str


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
    options = {"resume": resume, "fresh": fresh, "prepared": prepared, "tracking_uri": tracking_uri, "watcher": watcher}
    return train_experiment(load_experiment(config, overrides), **options)


def train_experiment(
    experiment: Experiment,
    *,
    resume: Where | None = None,
    fresh: bool = False,
    prepared: Where | None = None,
    tracking_uri: str | None = None,
    watcher: Watcher | None = None,
    nesting: Nesting | None = None,
) -> dict[str, Any]:
    stages = experiment.chain()
    for stage in stages:
        fit_to_machine(stage.train)
    if resume is not None and (fresh or prepared is not None):
        raise ConfigError("--resume uses the run's own checkpoint and shards. Leave out --fresh and --prepared.")
    parent = None if resume is None else Run.open(resume)
    resumed = parent and next((s for s in stages if s.stage == parent.record().settings.get("stage")), experiment)
    fork = fork_from(parent, resumed) if parent and resumed and parent.changed_settings(resumed) else None
    shards = parent.prepared() if parent else prepared_set(experiment, prepared)
    if len(stages) > 1:
        with in_use(shards.cache):
            for stage in stages[1:]:  # a fault in a later stage shows before the first one trains
                _ = make_plan(stage, shards).mixture.quotas
    results, earlier = {}, list[Run]()
    for number, stage in enumerate(stages, 1):
        if stage.stage:
            log.log(logging.DEBUG if nesting else logging.INFO, "Stage %d of %d: %s", number, len(stages), stage.stage)
        start = _Start(parent, fork, earlier) if stage is resumed else _Start(None, None, earlier)
        named = nesting if stage is experiment or not nesting else nesting._replace(name=stage.stage)
        options = {"tracking_uri": tracking_uri, "watcher": watcher, "nesting": named, "fresh": fresh or bool(parent)}
        results[stage.stage] = _train_run(stage, shards, start, shared=stage is not experiment, **options)
        earlier = [*earlier, Run.open(results[stage.stage]["run"])]
    return results[experiment.stage] | ({"stages": results} if experiment.stage else {})


class _Start(NamedTuple):
    parent: Run | None
    """The run that `--resume` names."""
    fork: Fork | None
    earlier: list[Run]
    """The runs of the stages before."""


def _train_run(
    experiment: Experiment,
    shards: Prepared,
    given: _Start,
    *,
    shared: bool,
    fresh: bool,
    tracking_uri: str | None,
    watcher: Watcher | None,
    nesting: Nesting | None,
) -> dict[str, Any]:
    """A `shared` run may be an early stage of several experiments, which then wait for the one that trains it."""
    settings, (parent, fork, earlier) = fit_to_machine(experiment.train), given
    lineage = " ".join(filter(None, [*(run.record().forked_from for run in earlier), fork and str(fork)]))
    with ExitStack() as locks:
        with in_use(shards.cache):  # until a run pins the shards, only this keeps `clean` from them
            plan = make_plan(experiment, shards)
            quotas = plan.mixture.quotas  # which may prove impossible, and then no run is made
            run = parent if parent and not fork else Run.locate(experiment, shards, lineage or None)
            if fork:
                check_fork(fork, plan.mixture)
            elif not run.exists:
                refuse_to_abandon([] if fresh else unfinished(run.path.parent), experiment)
                if not nesting:
                    explain_new_run(run, experiment, shards)
            locks.enter_context(_exclusive(run, wait=shared))
            if not run.exists:
                run.create(experiment, shards, fork)
        run.restore_journal()
        job = Job(
            folder=run,
            prepared=shards,
            blueprint=plan.blueprint,
            mixture=plan.mixture,
            settings=settings,
            plugins=experiment.plugins,
            origins=experiment.origins | carried_over(experiment, [SavedModel.open(run.model) for run in earlier]),
            word_vectors=run.path / "word_vectors.safetensors" if experiment.word_files else None,
        )
        if (result := run.result()) and run.model.exists():
            log.log(logging.DEBUG if nesting else logging.INFO, "This run is already done: %s", run.path)
            if settings.gradient_cosines and len(quotas) > 1 and b'"cosine/' not in run.journal.read_bytes():
                log.warning("It has logged no gradient cosines. To train it again with them, give it another `name`.")
            with _tracked(run, experiment, job, tracking_uri, nesting):  # sends whatever MLflow missed
                return {"run": str(run.path), "resumed_from": result["updates"], **result}
        checkpoint = Checkpoint.latest(run.checkpoints)
        start = checkpoint.progress() if checkpoint else None
        Journal(run.journal).truncate(start.journal_bytes if start else 0)
        log.info("Run %s%s", run.path, f", going on from update {start.update:,}" if start else "")
        _report_losses_of_data(plan)
        if job.word_vectors and not job.word_vectors.exists():
            store_word_vectors(experiment.word_files, shards, job.word_vectors)
        with _tracked(run, experiment, job, tracking_uri, nesting):
            if not (start and start.finished(job)):
                with _watched(watcher, job, start.counts if start else dict.fromkeys(quotas, 0)):
                    launch(_with_intervals(job))
            result = _conclude(run, experiment, plan, job)
        return {"run": str(run.path), "resumed_from": start.update if start else 0, **result}


def _with_intervals(job: Job) -> Job:
    """By default a run validates about ten times, and logs about a thousand times if it is long enough."""
    settings, mixture = job.settings, job.mixture
    intervals = {
        "validate_every": settings.validate_every or min(max(-(-mixture.pace[1] // 10), 100), 10_000),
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
    best_update = progress.best_update if job.settings.select or progress.best_averaged else None
    weights = checkpoint.tensors("best" if best_update else "weights")
    saved = SavedModel(run.model, blueprint, job.mixture.reference)
    write_tensors(saved.weights, weights)
    saved.commit(job.prepared.vocabularies(blueprint.vocabs()))
    log.info(
        "Scoring the weights of update %d%s",
        best_update or progress.update,
        ", averaged" * bool(progress.best_averaged),
    )
    with tuned(job.settings.threads if job.settings.workers == 1 else None):
        scores = score_run(run, load(run.model, device=job.settings.device), job.prepared)
    final = {
        f"{task}/final/{split}/{metric}": value
        for task, splits in scores.items()
        for split, metrics in splits.items()
        for metric, value in metrics.items()
    }
    Journal(run.journal).append(Record("final", progress.update, time.time(), final))
    tasks = plan.report(experiment, progress.tasks, Mixer(job.mixture, progress.counts, progress.window).window)
    result = {
        "updates": progress.update,
        "best_update": best_update,
        "averaged": progress.best_averaged,
        "stopped_early": not job.mixture.finished(progress.counts, progress.window),
        "tasks": {name: report | {"metrics": scores.get(name, {})} for name, report in tasks.items()},
    }
    run.save_journal()
    run.finish(result)
    return result


@contextmanager
def _exclusive(run: Run, *, wait: bool) -> Iterator[None]:
    with exclusive(run.path, f"training {run.path}", wait=wait):
        with FileLock(run.worker_lock):
            pass
        yield


def _tracked(
    run: Run, experiment: Experiment, job: Job, uri: str | None, nesting: Nesting | None
) -> AbstractContextManager[None]:
    if not experiment.tracking.enabled:
        return nullcontext()
    record, manifest = run.record(), job.prepared.manifest
    data = {
        c: {split: stored.fingerprint for split, stored in splits.items()} for c, splits in manifest.corpora.items()
    }
    quotas = job.mixture.quotas if job.mixture.policy.foreseeable else None
    params = flatten({**record.settings, "data": data, "quotas": quotas, "forked_from": record.forked_from})
    tags = flatten({"seqloom": {"run": str(run.path), "data": record.data, "workers": job.settings.workers}})
    parent, name = nesting or (None, f"{experiment.stage} {run.path.name}".strip())
    main = {name: task.metrics[0] for name, task in job.blueprint.tasks.items()}
    tracked = TrackedRun(
        record.identity, experiment.name, name, str(run.journal), params, tags, str(run.path / "plots"), main, parent
    )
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
