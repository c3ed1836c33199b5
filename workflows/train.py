"""`train`: prepare, train or resume, keep the best weights, evaluate and log."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from filelock import FileLock

from ..errors import ConfigError, DataError
from ..infra.cluster import joined
from ..infra.journal import Journal, Record
from ..infra.locks import exclusive, in_use
from ..infra.nodes import Room, check_shared
from ..infra.places import Place, Where
from ..infra.stopping import Stopped
from ..infra.storage import checksum, copy, explaining_full_disk
from ..schedulers.mixture import Mixer, Mixture
from ..shards.manifest import Prepared
from ..trainers.checkpoint import Checkpoint, rewind, write_tensors
from ..trainers.job import Job, Origin
from ..trainers.launcher import launch
from ..trainers.machine import fit_to_cluster, fit_to_machine, needs_of, tuned
from ..trainers.settings import TrainSettings
from .config_file import Config, Overrides
from .evaluate import score_run
from .experiment import Experiment, load_experiment
from .following import Nesting, Watcher, tracked, watched
from .model import load
from .plan import Plan, make_plan
from .prepare import mending_shards, prepared_set
from .runs import Fork, Run, check_fork, explain_new_run, fork_from, refuse_to_abandon, unfinished
from .saved import SavedModel
from .stages import carried_over
from .word_files import store_word_vectors

log = logging.getLogger(__name__)

_concluding = threading.Lock()  # torch's threads and its generator belong to the whole process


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
    experiment = load_experiment(config, overrides, tracking_uri=tracking_uri)
    return train_experiment(experiment, resume=resume, fresh=fresh, prepared=prepared, watcher=watcher)


def train_experiment(
    experiment: Experiment,
    *,
    resume: Where | None = None,
    fresh: bool = False,
    prepared: Where | None = None,
    watcher: Watcher | None = None,
    nesting: Nesting | None = None,
) -> dict[str, Any]:
    if resume is not None and (fresh or prepared is not None):
        raise ConfigError("--resume uses the run's own checkpoint and shards. Leave out --fresh and --prepared.")
    parent = None if resume is None else Run.open(resume)
    with explaining_full_disk(experiment.output), placed(experiment) as room:
        attempt = partial(_train_stages, experiment, parent, prepared, nesting, room=room, fresh=fresh, watcher=watcher)
        if parent or prepared is not None:
            return attempt()
        return mending_shards(experiment, attempt)


@contextmanager
def placed(experiment: Experiment) -> Iterator[Room | None]:
    """Join the cluster, if there is one, and check before any work that the run can take place."""
    with joined(cluster := experiment.cluster):
        room = Room.of_cluster() if cluster.head else None
        first, *_ = [_fitted(stage, room) for stage in experiment.chain()]
        if room:
            room.warn_if_short(first.worker_range[0], needs_of(first, cluster))
            check_shared(experiment.output)
        yield room


def _fitted(experiment: Experiment, room: Room | None) -> TrainSettings:
    return fit_to_cluster(experiment.train, room) if room else fit_to_machine(experiment.train)


def _train_stages(
    experiment: Experiment,
    parent: Run | None,
    prepared: Where | None,
    nesting: Nesting | None,
    *,
    fresh: bool,
    **how: Any,
) -> dict[str, Any]:
    stages = experiment.chain()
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
        options = how | {"nesting": named, "fresh": fresh or bool(parent)}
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
    room: Room | None,
    shared: bool,
    fresh: bool,
    watcher: Watcher | None,
    nesting: Nesting | None,
) -> dict[str, Any]:
    """A `shared` run may be an early stage of several experiments, which then wait for the one that trains it."""
    settings, (parent, fork, earlier) = _fitted(experiment, room), given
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
                if not (nesting or experiment.starts_warm):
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
            with tracked(run, experiment, job, nesting):  # sends whatever MLflow missed
                return {"run": str(run.path), "resumed_from": result["updates"], **result}
        if (checkpoint := rewind(run)) is None and run.record().forked_from:
            raise DataError(f"The fork {run.path} has no whole checkpoint left. Delete it, and fork again.")
        start = checkpoint.progress() if checkpoint else None
        log.info("Run %s%s", run.path, f", going on from update {start.update:,}" if start else "")
        _report_losses_of_data(plan)
        if job.word_vectors and not job.word_vectors.exists():
            store_word_vectors(experiment.word_files, shards, job.word_vectors)
        with tracked(run, experiment, job, nesting):
            if not (start and start.finished(job)):
                with _noting_a_stop(run), watched(watcher, job, start.counts if start else dict.fromkeys(quotas, 0)):
                    launch(_for_workers(job, checkpoint, experiment), experiment.cluster)
            with _concluding:
                result = _conclude(run, experiment, plan, job)
        return {"run": str(run.path), "resumed_from": start.update if start else 0, **result}


@contextmanager
def _noting_a_stop(run: Run) -> Iterator[None]:
    try:
        yield
    except Stopped:
        for last in Checkpoint.committed(run.checkpoints)[:1]:
            log.info("Stopped. The same command goes on from update %s", f"{last.progress().update:,}")
        raise


def _for_workers(job: Job, checkpoint: Checkpoint | None, experiment: Experiment) -> Job:
    return replace(
        job,
        settings=_with_intervals(job.settings, job.mixture),
        prepared=replace(job.prepared, trusted=True),
        origins=_shared_origins(job, experiment.output) if experiment.cluster.head else job.origins,
        start=checkpoint and checkpoint.folder,
    )


def _shared_origins(job: Job, output: Place) -> dict[str, Origin]:
    """A cluster's nodes see nothing but `output`, so starting weights from elsewhere are copied into the run."""
    moved = {}
    for place in {origin.weights for origin in job.origins.values()}:
        if place.origin != output.origin or not place.path.startswith(f"{output.resolve().path}/"):
            moved[place] = job.folder.path / "starts" / f"{checksum(place)}.safetensors"
            if not moved[place].exists():
                copy(place, moved[place])
    return {owner: o._replace(weights=moved.get(o.weights, o.weights)) for owner, o in job.origins.items()}


def _with_intervals(settings: TrainSettings, mixture: Mixture) -> TrainSettings:
    """By default a run validates about ten times, and logs about a thousand times if it is long enough."""
    intervals = {
        "validate_every": settings.validate_every or min(max(-(-mixture.pace[1] // 10), 100), 10_000),
        "log_every": settings.log_every or min(max(mixture.total // 1000, 10), 100),
    }
    return settings.model_copy(update=intervals)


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
    checkpoint = Checkpoint.committed(run.checkpoints)[0]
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
    with tuned(job.settings.threads if job.settings.workers == 1 and not experiment.cluster.head else None):
        scores = score_run(run, load(run.model, device=experiment.scoring_device), job.prepared)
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
    run.desk().sync()
    run.desk().store()
    run.finish(result)
    return result


@contextmanager
def _exclusive(run: Run, *, wait: bool) -> Iterator[None]:
    with exclusive(run.path, f"training {run.path}", wait=wait):
        with FileLock(run.worker_lock):
            pass
        yield
