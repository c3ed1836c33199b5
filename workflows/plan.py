"""`plan`: what a run will do, worked out from stored lengths alone."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import islice
from typing import Any

from ..errors import ConfigError, DataError
from ..infra.places import Where
from ..models.settings.blueprint import Blueprint
from ..models.settings.streams import LEAST_RANKED, Census, StreamSpec
from ..models.settings.tasks import TaskSettings
from ..schedulers.mixture import Mixture, Window
from ..schedulers.quota import shares
from ..shards.manifest import Prepared
from ..shards.reader import Rows
from ..shards.schema import stored_name
from ..trainers.job import TaskProgress
from ..trainers.stream import Stream, scoring_stream, training_streams
from .config_file import Config, Overrides
from .experiment import Experiment, load_experiment
from .init_from import check_vocabs
from .prepare import prepared_set

log = logging.getLogger(__name__)

# With no budget given: this many epochs, or for a small corpus more, to reach enough updates.
DEFAULT_EPOCHS, DEFAULT_MOST_EPOCHS, DEFAULT_LEAST_UPDATES = 15, 100, 1000
MOST_EXACT_UPDATES, MOST_LISTED_UPDATES = 1_000_000, 10_000_000
TOKEN_BUDGET_ROUNDS = 4


@dataclass(frozen=True)
class Plan:
    blueprint: Blueprint
    mixture: Mixture
    streams: dict[str, dict[str, Stream]]

    def foreseen(self, task: str, updates: int, *, estimate: bool) -> TaskProgress:
        """What that many updates of the task consume. An estimate takes its last, partial epoch for an average one."""
        examples = tokens = 0
        for key, stream in self.streams[task].items():
            census = self.blueprint.census[task][key]
            epochs, rest = (Fraction(updates, census.batches), 0) if estimate else divmod(updates, census.batches)
            examples, tokens = examples + round(epochs * census.examples), tokens + round(epochs * census.tokens)
            for batch in islice(stream.epoch(int(epochs)), rest):
                examples, tokens = examples + len(batch), tokens + batch.tokens
        return TaskProgress(updates, examples, tokens)

    def report(self, experiment: Experiment, made: Mapping[str, TaskProgress], window: Window) -> dict[str, Any]:
        total = sum(task.updates for task in made.values())
        requested, tasks = window.requested(total), {}
        for name, task in experiment.tasks.items():
            done, found = made.get(name, TaskProgress()), self.blueprint.census.get(name)
            census = _epoch(task, found) if found else None
            tasks[name] = {
                "alpha": task.alpha,
                "updates": done.updates,
                "examples": done.examples,
                "tokens": done.tokens,
                "epochs": done.updates / census.batches if census else 0,
                "share_requested": requested.get(name, 0),
                "share_delivered": done.updates / total,
            }
            if census:
                tasks[name]["rows"] = census.model_dump(include={"read", "kept", "dropped", "cut", "tokens_cut"})
        return tasks


def plan(
    config: Config, overrides: Overrides = (), *, order: bool = False, prepared: Where | None = None
) -> dict[str, Any]:
    """Each task's updates, examples, tokens and epochs; with `order`, also the task of every update.

    `estimated` lists the figures that are not exact. With stages, these are the last one's, and `stages` has all.
    """
    experiment = load_experiment(config, overrides)
    shards = prepared_set(experiment, prepared)
    reports = {stage.stage: _report(stage, shards, order=order) for stage in experiment.chain()}
    return reports[experiment.stage] | ({"stages": reports} if experiment.stage else {})


def _report(experiment: Experiment, shards: Prepared, *, order: bool) -> dict[str, Any]:
    made = make_plan(experiment, shards)
    mixture, policy = made.mixture, experiment.mix
    if policy.order == "random":  # whose counts take a draw for every update
        expected = replace(mixture, policy=policy.model_copy(update={"order": "exact"}))
        mixture = expected if expected.total > MOST_EXACT_UPDATES else mixture
    long = mixture.total > MOST_EXACT_UPDATES
    if order and mixture.total > MOST_LISTED_UPDATES:
        raise ConfigError(f"--order lists {MOST_LISTED_UPDATES:,} updates at most, and the run has {mixture.total:,}.")
    unknown = mixture is not made.mixture or not policy.foreseeable
    tasks = {task: made.foreseen(task, updates, estimate=long) for task, updates in mixture.quotas.items()}
    report = {
        "reference": mixture.reference,
        "updates": mixture.total,
        "estimated": ["updates", "epochs"] * unknown + ["examples", "tokens"] * (unknown or long),
        "tasks": made.report(experiment, tasks, mixture.last_window),
    }
    return report | {"order": list(made.mixture.order())} if order else report


def make_plan(experiment: Experiment, prepared: Prepared) -> Plan:
    check_vocabs(experiment.saved_parts, experiment.parts, prepared)
    tasks = experiment.active_tasks
    streams = {name: training_streams(name, experiment.streams(name), prepared, experiment.seed) for name in tasks}
    census = {name: {key: stream.census() for key, stream in found.items()} for name, found in streams.items()}
    for name, task in tasks.items():
        for key, stream in streams[name].items():
            if stream.spec.neighbours and not census[name][key].examples:
                raise _no_neighbours(f"corpora.{stream.spec.corpus}.train")
            if stream.spec.unlabelled_of and not census[name][key].examples:
                raise DataError(
                    f"tasks.{name}: every training row of corpus {task.corpus!r} has a label. Add rows without one, "
                    "name a second corpus with `unlabelled`, or keep only some labels with `labels`."
                )
            if not census[name][key].examples:
                raise DataError(
                    f"tasks.{name}.max_tokens is {stream.spec.max_tokens}, and every training row of corpus "
                    f"{stream.spec.corpus!r} is longer. Raise it."
                )
        for split in ("valid", "test"):
            if prepared.has(task.corpus, split):
                key, spec = next(iter(experiment.streams(name).items()))
                rows = prepared.rows(task.corpus, split)
                check_scorable(spec, rows, census[name][key].classes, f"corpora.{task.corpus}.{split}")
    blueprint = Blueprint.model_construct(seed=experiment.seed, parts=experiment.parts, tasks=tasks, census=census)

    return Plan(blueprint, _mixture(experiment, census), streams)


def check_scorable(spec: StreamSpec, rows: Rows, classes: Sequence[str], origin: str) -> None:
    if spec.for_scoring().long_rows == "keep" and (most := spec.most_scored_tokens):
        longest = max((rows.longest(stored_name(*field)) for field in spec.texts), default=0)
        if longest > most:
            raise DataError(
                f"{origin} has a row of {longest:,} tokens, and at most {most:,} can be scored. Split or "
                "remove that row."
            )
    stream = scoring_stream(spec, rows, classes)
    if spec.neighbours and stream.census().examples < LEAST_RANKED:
        raise _no_neighbours(origin)
    if labels := stream.labels:
        unseen_N = labels.classes_R[labels.rows_N] >= len(classes)
        if unseen_N.all():
            found = f"labels such as {labels.classes[-1]!r}" if len(unseen_N) else "no labels"
            raise DataError(
                f"{origin} has {found}, and the task's classes are {', '.join(map(repr, classes[:10]))}. Give it rows "
                "with those labels."
            )
        if unseen_N.any():
            example = labels.classes[-1]
            log.warning(
                "%s: %d rows count as missed, since training has no such label as %r", origin, unseen_N.sum(), example
            )


def _no_neighbours(origin: str) -> DataError:
    return DataError(
        f"{origin} has too few sentences with a neighbour on each side in one document. Read running text with "
        "`format: prose`, or name a table's column of document ids with `document`. `limit` breaks documents up."
    )


def _epoch(task: TaskSettings, census: Mapping[str, Census]) -> Census:
    return census[task.epoch_stream or next(iter(census))]


def _mixture(experiment: Experiment, census: Mapping[str, Mapping[str, Census]]) -> Mixture:
    train = experiment.train
    epoch_updates = {name: _epoch(experiment.tasks[name], found).batches for name, found in census.items()}
    assert train.reference is not None
    epoch = epoch_updates[train.reference]
    epochs = train.epochs or min(max(DEFAULT_EPOCHS, math.ceil(DEFAULT_LEAST_UPDATES / epoch)), DEFAULT_MOST_EPOCHS)
    mixture = Mixture(
        alphas={name: task.alpha for name, task in experiment.active_tasks.items()},
        reference=train.reference,
        budget=train.total_updates or train.updates or max(1, round(epochs * epoch)),
        in_total=bool(train.total_updates or train.tokens),
        policy=experiment.mix,
        epoch_updates=epoch_updates,
        seed=experiment.seed,
    )
    if train.tokens:  # the budget depends on the shares, and a policy's shares may depend on the budget
        rates = {task: sum(c.tokens / c.batches for c in found.values()) for task, found in census.items()}
        asked = {task: float(share) for task, share in shares({t: a or 1 for t, a in mixture.alphas.items()}).items()}
        for _ in range(TOKEN_BUDGET_ROUNDS):
            mixture = replace(mixture, budget=math.ceil(train.tokens / sum(asked[t] * rates[t] for t in rates)))
            asked = mixture.last_window.requested(mixture.budget)
    return mixture
