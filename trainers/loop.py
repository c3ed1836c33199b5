"""The training loop: the same on every rank, for every model."""

import math
import time
from collections.abc import Mapping
from contextlib import nullcontext

import torch
from filelock import FileLock
from torch import Tensor

from ..infra.journal import Journal, Kind, Record
from ..models.metrics import HIGHER_IS_BETTER
from ..models.network import Network
from ..models.objectives.base import Clock, SelfUpdating
from ..schedulers.learning_rate import rate_factor
from ..schedulers.quota import shares
from .checkpoint import Checkpoint
from .job import Job, Progress, TaskProgress
from .machine import tuned
from .optimizer import Optimizer
from .ranks import Ranks
from .scoring import score
from .stream import training_streams
from .update import TaskTrainer, not_finite

CHECKPOINT_SECONDS = 60
CHECKPOINT_MOST_SHARE = 0.02


def run_worker(job: Job, ranks: Ranks) -> None:
    """Train from the run's last checkpoint, or from the start, until a checkpoint says that it has finished."""
    with FileLock(job.folder.worker_lock) if ranks.rank == 0 else nullcontext(), tuned(job.settings.threads):
        Loop(job, ranks).run()


class Loop:
    def __init__(self, job: Job, ranks: Ranks) -> None:
        self.job, self.ranks, self.settings = job, ranks, job.settings
        self.vocabs = job.prepared.vocabularies(job.blueprint.vocabs())
        self.network = Network(job.blueprint, self.vocabs, ranks.device)
        self.optimizer = Optimizer(job.settings, self.network.tensors())
        self.progress = Progress({name: TaskProgress() for name in job.blueprint.tasks})
        self.best: dict[str, Tensor] = {}
        if checkpoint := Checkpoint.latest(job.folder.checkpoints):
            self.progress = checkpoint.progress()
            self.network.load(checkpoint.tensors("weights"))
            stored = checkpoint.tensors("optimizer")
            self.optimizer.state = {key: value.to(ranks.device, copy=True) for key, value in stored.items()}
            self.best = checkpoint.tensors("best") if ranks.rank == 0 else {}
        self.tasks: dict[str, TaskTrainer] = {}
        for name in job.blueprint.tasks:
            streams = training_streams(name, job.blueprint.streams(name), job.prepared, job.blueprint.seed)
            progress = self.progress.tasks[name]
            self.tasks[name] = TaskTrainer(name, self.network, streams, progress, self.optimizer, job.settings, ranks)
        self.journal = Journal(job.folder.journal)
        self._save_after = time.monotonic() + CHECKPOINT_SECONDS
        self._rate = self._unlogged_seconds = self._unlogged_tokens = 0.0

    def run(self) -> None:
        settings, mixture, progress = self.settings, self.job.mixture, self.progress
        update = progress.update
        for task in mixture.order(progress.counts):
            update += 1
            save_by_clock = self.update(task, update)
            last = update == mixture.total
            counted = progress.tasks[task].updates
            validate = task == mixture.reference and _due(counted, settings.validate_every)
            # The validation at the end of the run stands in for the one after the reference task's last update.
            validate = last or (validate and counted < mixture.quotas[task])
            if validate or _due(update, settings.log_every):
                self.log(update)
            if validate:
                self.validate(update)
            stop = validate and progress.finished(self.job)
            if stop or (_due(update, settings.checkpoint_every) if settings.checkpoint_every else save_by_clock):
                self.save(task, update)
            if stop:
                return

    def update(self, task: str, number: int) -> bool:
        """Make one update, and say whether rank 0's clock asks for a checkpoint."""
        began, settings, reference = time.monotonic(), self.settings, self.job.mixture.reference
        tasks = self.progress.tasks
        clock = Clock(tasks[task].updates, tasks[reference].updates, self.job.mixture.quotas[reference])
        factor = rate_factor(clock.reference, clock.budget, decay=settings.decay, warmup=settings.warmup)
        assert settings.learning_rate is not None
        self._rate = settings.learning_rate * factor
        overdue = self.ranks.rank == 0 and began > self._save_after
        outcome = self.tasks[task].update(number, clock, self._rate, flag=overdue)
        self._unlogged_tokens += outcome.tokens
        self._unlogged_seconds += time.monotonic() - began
        return outcome.any_flag

    def log(self, update: int) -> None:
        metrics = {"learning_rate": self._rate, "tokens_per_second": self._unlogged_tokens / self._unlogged_seconds}
        self._unlogged_seconds = self._unlogged_tokens = 0.0
        requested = shares(self.job.mixture.alphas)
        for name, task in self.tasks.items():
            progress = task.progress
            values = {
                "updates": progress.updates,
                "examples": progress.examples,
                "tokens": progress.tokens,
                "share_requested": float(requested[name]),
                "share_delivered": progress.updates / update,
            }
            if means := {term: total / count for term, (total, count) in progress.unlogged.items()}:
                means |= {"loss": task.objective.loss(means), **task.schedule}
                values |= {f"train/{term}": mean for term, mean in means.items()}
            progress.unlogged.clear()
            metrics |= {f"{name}/{key}": value for key, value in values.items()}
        self._record("train", update, metrics)

    def validate(self, update: int) -> None:
        self._merge()
        scores = {}
        for name, task in self.job.blueprint.tasks.items():
            if self.job.prepared.has(task.corpus, "valid"):
                rows = self.job.prepared.rows(task.corpus, "valid")
                scores[name] = score(self.network, self.vocabs, name, rows, self.ranks)
                if not all(map(math.isfinite, scores[name].values())):
                    raise not_finite("The validation loss", name, update)
        if scores:
            self._record(
                "valid", update, {f"{t}/valid/{m}": v for t, found in scores.items() for m, v in found.items()}
            )
        select, progress = self.settings.select, self.progress
        if select is None:
            return
        progress.validations_since_best += 1
        if progress.best_update is None or _merit(scores, select) > _merit(progress.best_metrics, select):
            progress.best_update, progress.best_metrics, progress.validations_since_best = update, scores, 0
            if self.ranks.rank == 0:
                self.best = {name: t.detach().to("cpu", copy=True) for name, t in self.network.tensors().items()}

    def save(self, last_task: str, update: int) -> None:
        began = time.monotonic()
        self._merge()
        weights = self.network.tensors()
        if not all(torch.isfinite(tensor).all() for tensor in weights.values()):
            raise not_finite("A weight", last_task, update)
        if self.ranks.rank == 0:
            self.progress.journal_bytes = self.job.folder.save_journal()
            Checkpoint.save(
                self.job.folder.checkpoints,
                self.progress,
                {"weights": weights, "optimizer": self.optimizer.state, "best": self.best},
            )
        now = time.monotonic()
        self._save_after = now + max(CHECKPOINT_SECONDS, (now - began) / CHECKPOINT_MOST_SHARE)

    def _merge(self) -> None:
        for objective in self.network.objectives.values():
            if isinstance(objective, SelfUpdating):
                objective.merge(self.ranks)

    def _record(self, kind: Kind, update: int, metrics: Mapping[str, float]) -> None:
        if self.ranks.rank == 0:
            self.journal.append(Record(kind, update, time.time(), metrics))


def _due(count: int, every: int | None) -> bool:
    return every is not None and count % every == 0


def _merit(scores: Mapping[str, Mapping[str, float]], select: str) -> tuple[float, float]:
    """Higher is better. The loss breaks ties, as when BLEU is still 0."""
    task, metric = select.split(".")
    return scores[task][metric] * (1 if metric in HIGHER_IS_BETTER else -1), -scores[task]["loss"]
