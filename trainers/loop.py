"""The training loop: the same on every rank, for every model."""

import math
import time
from collections.abc import Mapping
from contextlib import nullcontext

import torch
from filelock import FileLock
from torch import Tensor

from ..infra.desk import Desk
from ..infra.journal import Kind, Record
from ..models.metrics import HIGHER_IS_BETTER
from ..models.network import Network
from ..models.objectives.base import Clock, SelfUpdating
from ..schedulers.learning_rate import rate_factor
from ..schedulers.mixture import Mixer
from .averaging import Average
from .checkpoint import Checkpoint, Saver
from .cosines import gradient_cosines
from .job import Job, Progress, TaskProgress
from .machine import tuned
from .optimizer import Optimizer
from .ranks import Ranks
from .scoring import score
from .starting import start_from
from .stream import training_streams
from .update import TaskTrainer, not_finite

CHECKPOINT_SECONDS = 60
CHECKPOINT_MOST_SHARE = 0.02
DEFAULT_AVERAGED_SHARE = 0.2
SAVE, STOP = 1, 2

Scores = dict[str, dict[str, float]]


def run_worker(job: Job, ranks: Ranks, desk: Desk) -> bool:
    """Train until the run has finished, or until the desk asks for a stop. Either way it ends with a checkpoint."""
    with FileLock(job.folder.worker_lock) if ranks.rank == 0 else nullcontext(), tuned(job.settings.threads):
        return Loop(job, ranks, desk).run()


class Loop:
    def __init__(self, job: Job, ranks: Ranks, desk: Desk) -> None:
        self.job, self.ranks, self.desk, self.settings = job, ranks, desk, job.settings
        self.vocabs = job.prepared.vocabularies(job.blueprint.vocabs())
        self.network = Network(job.blueprint, self.vocabs, ranks.device)
        start_from(self.network, job.origins, job.word_vectors)
        self.optimizer = Optimizer(job.settings, self.network.tensors())
        self.progress = Progress({name: TaskProgress() for name in job.blueprint.tasks})
        self.best: dict[str, Tensor] = {}
        if checkpoint := job.start and Checkpoint(job.start):
            self.progress = checkpoint.progress()
            self.network.load(checkpoint.tensors("weights"))
            stored = checkpoint.tensors("optimizer")
            self.optimizer.state = {key: value.to(ranks.device, copy=True) for key, value in stored.items()}
            self.best = checkpoint.tensors("best") if ranks.rank == 0 else {}
        if job.settings.select is None:  # then only this run's own average can stand in for its last weights
            self.progress.best_averaged = 0
        self.mixer = Mixer(job.mixture, self.progress.counts, self.progress.window)
        self.average = Average(
            _averaged(job), self.progress.averaged, checkpoint.tensors("average") if checkpoint else {}
        )
        self.tasks: dict[str, TaskTrainer] = {}
        for name in job.blueprint.tasks:
            streams = training_streams(name, job.blueprint.streams(name), job.prepared, job.blueprint.seed)
            progress = self.progress.tasks[name]
            self.tasks[name] = TaskTrainer(name, self.network, streams, progress, self.optimizer, job.settings, ranks)
        self.saver = Saver(job.folder.checkpoints, job.settings.keep_checkpoints, desk.store)
        self._save_after = time.monotonic() + CHECKPOINT_SECONDS
        self._rate = self._unlogged_seconds = self._unlogged_tokens = 0.0

    def run(self) -> bool:
        with self.saver:
            return self._train()

    def _train(self) -> bool:
        settings, (pacer, budget) = self.settings, self.job.mixture.pace
        for update, task in enumerate(self.mixer, self.progress.update + 1):
            flags = self.update(task, update)
            last, paced = self.mixer.at_last_update, self._paced(update)
            # What is done at the end of the run stands in for that after the reference task's last update.
            moment = last or (pacer in (task, None) and paced < budget)
            validate = last or (moment and _due(paced, settings.validate_every))
            if validate or _due(update, settings.log_every):
                self.log(update)
            if _due(update, settings.gradient_cosines):
                self._record("train", update, gradient_cosines(self.network, self.tasks, self.job.mixture.reference))
            if validate:
                self.validate(update)
            if moment and paced in self.average.moments:
                self._merge()
                self.average.add(paced, self.network.tensors())
            if last and len(self.average.taken) > 1:
                self.try_average(update)
            self.progress.window = self.mixer.window
            finished = validate and self.progress.finished(self.job)
            if finished or flags & STOP:
                self.save(task, update, last=True)
                return finished
            if _due(update, settings.checkpoint_every) if settings.checkpoint_every else flags & SAVE:
                self.save(task, update, last=False)
        return True

    def update(self, task: str, number: int) -> int:
        """Make one update, and say whether rank 0 asks to SAVE or to STOP."""
        began, settings = time.monotonic(), self.settings
        clock = Clock(self.progress.tasks[task].updates, self._paced(number - 1), self.job.mixture.pace[1])
        assert settings.learning_rate is not None
        self._rate = settings.learning_rate * (factor := _rate_factor(self.job, clock))
        overdue = not self.saver.is_busy() and began > self._save_after
        flags = SAVE * overdue | STOP * self.desk.should_stop() if self.ranks.rank == 0 else 0
        rate = own * factor if (own := self.job.blueprint.tasks[task].own_rate) else self._rate
        outcome = self.tasks[task].update(number, clock, rate, flags=flags)
        self.mixer.report(task, outcome.loss)
        self._unlogged_tokens += outcome.tokens
        self._unlogged_seconds += time.monotonic() - began
        return outcome.flags

    def log(self, update: int) -> None:
        metrics = {"learning_rate": self._rate, "tokens_per_second": self._unlogged_tokens / self._unlogged_seconds}
        self._unlogged_seconds = self._unlogged_tokens = 0.0
        window, expected = self.mixer.window, self.mixer.expected()
        requested = window.requested(update)
        for name, task in self.tasks.items():
            progress = task.progress
            values = {
                "updates": progress.updates,
                "examples": progress.examples,
                "tokens": progress.tokens,
                "share_requested": requested[name],
                "share_delivered": progress.updates / update,
            }
            if not self.job.mixture.policy.constant:
                values |= {"share_now": window.shares[name], "updates_expected": expected[name]}
            if means := {term: total / count for term, (total, count) in progress.unlogged.items()}:
                means |= {"loss": task.objective.loss(means), **task.schedule}
                values |= {f"train/{term}": mean for term, mean in means.items()}
            progress.unlogged.clear()
            metrics |= {f"{name}/{key}": value for key, value in values.items()}
        self._record("train", update, metrics)

    def validate(self, update: int) -> None:
        self._merge()
        scores = self._score(update)
        self._record("valid", update, {f"{t}/valid/{m}": v for t, found in scores.items() for m, v in found.items()})
        if self.settings.select is not None:
            self.progress.validations_since_best += 1
            self._keep_if_best(update, scores, averaged=0)

    def try_average(self, update: int) -> None:
        """The average becomes the model, unless validation prefers weights that the run has had."""
        last = self._weights()
        self.network.load(self.average.mean)
        scores = self._score(update)
        self._record("valid", update, {f"{t}/averaged/{m}": v for t, found in scores.items() for m, v in found.items()})
        self._keep_if_best(update, scores, averaged=len(self.average.taken))
        self.network.load(last)

    def save(self, last_task: str, update: int, *, last: bool) -> None:
        began = time.monotonic()
        self._merge()
        weights = self.network.tensors()
        if not all(torch.isfinite(tensor).all() for tensor in weights.values()):
            raise not_finite("A weight", last_task, update)
        if self.ranks.rank == 0:
            self.progress.journal_bytes = self.desk.sync()
            self.saver.save(
                self.progress,
                {
                    "weights": weights,
                    "optimizer": self.optimizer.state,
                    "best": self.best,
                    "average": self.average.mean,
                },
                last=last,
            )
        now = time.monotonic()
        self._save_after = now + max(CHECKPOINT_SECONDS, (now - began) / CHECKPOINT_MOST_SHARE)

    def _paced(self, updates: int) -> int:
        """What schedules count, once the run has made that many updates."""
        pacer = self.job.mixture.pace[0]
        return updates if pacer is None else self.progress.tasks[pacer].updates

    def _score(self, update: int) -> Scores:
        scores = {}
        for name, task in self.job.blueprint.tasks.items():
            if self.job.prepared.has(task.corpus, "valid"):
                rows = self.job.prepared.rows(task.corpus, "valid")
                costly = self.settings.select in [f"{name}.{metric}" for metric in task.costly_metrics]
                how = {"costly": costly, "training_rows": next(iter(self.tasks[name].streams.values())).rows}
                scores[name] = score(self.network, self.vocabs, name, rows, self.ranks, **how).metrics
                if not all(map(math.isfinite, scores[name].values())):
                    raise not_finite("The validation loss", name, update)
        return scores

    def _keep_if_best(self, update: int, scores: Scores, *, averaged: int) -> None:
        select, progress = self.settings.select, self.progress
        if not (select and progress.best_update) or _merit(scores, select) > _merit(progress.best_metrics, select):
            progress.best_update, progress.best_metrics, progress.best_averaged = update, scores, averaged
            progress.validations_since_best = 0
            self.best = self._weights() if self.ranks.rank == 0 else {}

    def _weights(self) -> dict[str, Tensor]:
        return {name: tensor.detach().to("cpu", copy=True) for name, tensor in self.network.tensors().items()}

    def _merge(self) -> None:
        for objective in self.network.objectives.values():
            if isinstance(objective, SelfUpdating):
                objective.merge(self.ranks)

    def _record(self, kind: Kind, update: int, metrics: Mapping[str, float]) -> None:
        if self.ranks.rank == 0 and metrics:
            self.desk.record(Record(kind, update, time.time(), metrics))


def _due(count: int, every: int | None) -> bool:
    return every is not None and count % every == 0


def _rate_factor(job: Job, clock: Clock) -> float:
    settings, mixture = job.settings, job.mixture
    epoch = mixture.epoch_updates[mixture.reference] * clock.budget / max(1, mixture.quotas[mixture.reference])
    after, every = (None if x is None else x * epoch for x in (settings.halve_after, settings.halve_every))
    shape = {"decay": settings.decay, "warmup": settings.warmup, "halve_after": after, "halve_every": every}
    return rate_factor(clock.reference, clock.budget, **shape)


def _averaged(job: Job) -> range:
    """The moments whose weights are averaged, by default spread over the last fifth of the run."""
    count, budget = job.settings.average, job.mixture.pace[1]
    every = job.settings.average_every or max(1, round(budget * DEFAULT_AVERAGED_SHARE / count))
    return range(budget, max(0, budget - count * every), -every) if count > 1 else range(0)


def _merit(scores: Scores, select: str) -> tuple[float, float]:
    """Higher is better. The loss breaks ties, as when BLEU is still 0."""
    task, metric = select.split(".")
    return scores[task][metric] * (1 if metric in HIGHER_IS_BETTER else -1), -scores[task]["loss"]
