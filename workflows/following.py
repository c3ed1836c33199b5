"""Those who follow a run's journal: MLflow, and the caller's display."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import NamedTuple, Protocol

from ..infra.journal import Journal, Record
from ..infra.tracking import Store, TrackedRun, forwarding
from ..trainers.job import Job
from .experiment import Experiment
from .runs import Run, flatten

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


def tracked(run: Run, experiment: Experiment, job: Job, nesting: Nesting | None) -> AbstractContextManager[None]:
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
    files = str(run.path / "plots"), main, parent, str(run.model) if experiment.tracking.models else None
    entry = TrackedRun(record.identity, experiment.name, name, str(run.journal), params, tags, *files)
    return forwarding(Store.find(experiment.tracking.uri, experiment.output), entry)


@contextmanager
def watched(watcher: Watcher | None, job: Job, done: Mapping[str, int]) -> Iterator[None]:
    if watcher is None:
        yield
        return
    journal, stopping = Journal(job.folder.journal), threading.Event()
    journal.read_new()

    def follow() -> None:
        last, newest = False, 0
        while not last:
            last = stopping.wait(FOLLOW_SECONDS)
            with suppress(ValueError):  # a line that a restart was just replacing
                for record in (record for record in journal.read_new() if record.update >= newest):
                    newest = record.update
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
