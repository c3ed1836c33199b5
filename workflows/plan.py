"""`plan`: what a run will do, worked out from stored lengths alone."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal

from ..errors import DataError
from ..infra.places import Where
from ..models.settings.streams import MAX_WHOLE_ROW_TOKENS, Census, StreamSpec
from ..models.settings.tasks import Blueprint
from ..schedulers.order import Mixture
from ..schedulers.quota import shares
from ..shards.manifest import Prepared
from ..shards.reader import Rows
from ..shards.schema import stored_name
from ..trainers.stream import Stream, training_streams
from .config_file import Config, Overrides
from .experiment import Experiment, load_experiment
from .prepare import prepared_set

# With no budget given: this many epochs, or for a small corpus more, to reach enough updates.
DEFAULT_EPOCHS, DEFAULT_MOST_EPOCHS, DEFAULT_LEAST_UPDATES = 15, 100, 1000


@dataclass(frozen=True)
class Plan:
    blueprint: Blueprint
    mixture: Mixture
    streams: dict[str, dict[str, Stream]]

    def task_report(self, task: str, updates: int) -> dict[str, Any]:
        """What that many updates of the task consume."""
        examples = tokens = 0
        for key, stream in self.streams[task].items():
            census = self.blueprint.census[task][key]
            epochs, rest = divmod(updates, census.batches)
            examples, tokens = examples + epochs * census.examples, tokens + epochs * census.tokens
            for batch in islice(stream.epoch(epochs), rest):
                examples, tokens = examples + len(batch), tokens + batch.tokens
        census = next(iter(self.blueprint.census[task].values()))
        return {
            "updates": updates,
            "examples": examples,
            "tokens": tokens,
            "epochs": updates / census.batches,
            "share_requested": float(shares(self.mixture.alphas)[task]),
            "rows": census.model_dump(include={"read", "kept", "dropped", "cut", "tokens_cut"}),
        }

    def report(self, experiment: Experiment, counts: Mapping[str, int]) -> dict[str, dict[str, Any]]:
        idle: dict[str, Any] = dict.fromkeys(("updates", "examples", "tokens", "epochs", "share_requested"), 0)
        return {
            name: {
                "alpha": task.alpha,
                **(self.task_report(name, counts[name]) if name in counts else idle),
                "share_delivered": counts.get(name, 0) / sum(counts.values()),
            }
            for name, task in experiment.tasks.items()
        }


def plan(
    config: Config, overrides: Overrides = (), *, order: bool = False, prepared: Where | None = None
) -> dict[str, Any]:
    """Each task's updates, examples, tokens and epochs; with `order`, also the task of every update."""
    experiment = load_experiment(config, overrides)
    made = make_plan(experiment, prepared_set(experiment, prepared))
    mixture = made.mixture
    report = {
        "reference": mixture.reference,
        "updates": mixture.total,
        "tasks": made.report(experiment, mixture.quotas),
    }
    return report | {"order": list(mixture.order())} if order else report


def make_plan(experiment: Experiment, prepared: Prepared) -> Plan:
    tasks = experiment.active_tasks
    streams = {name: training_streams(name, experiment.streams(name), prepared, experiment.seed) for name in tasks}
    census = {name: {key: stream.census() for key, stream in found.items()} for name, found in streams.items()}
    for name, task in tasks.items():
        for key, stream in streams[name].items():
            if not census[name][key].examples:
                raise DataError(
                    f"tasks.{name}.max_tokens is {stream.spec.max_tokens}, and every training row of corpus "
                    f"{stream.spec.corpus!r} is longer. Raise it."
                )
        for split in ("valid", "test"):
            if prepared.has(task.corpus, split):
                spec = next(iter(experiment.streams(name).values()))
                check_scorable(spec, prepared.rows(task.corpus, split), f"corpora.{task.corpus}.{split}")
    blueprint = Blueprint.model_construct(seed=experiment.seed, parts=experiment.parts, tasks=tasks, census=census)

    reference = experiment.train.reference
    assert reference is not None
    alphas = {name: task.alpha for name, task in tasks.items()}
    updates, counted = _budget(experiment, alphas, census, reference)
    random_seed = experiment.seed if experiment.mix.order == "random" else None
    return Plan(
        blueprint, Mixture.allocate(alphas, reference, updates, counted=counted, random_seed=random_seed), streams
    )


def check_scorable(spec: StreamSpec, rows: Rows, origin: str) -> None:
    if spec.for_scoring().long_rows == "keep":
        longest = max(rows.longest(stored_name(*field)) for field in spec.fields.values())
        if longest > MAX_WHOLE_ROW_TOKENS:
            raise DataError(
                f"{origin} has a row of {longest:,} tokens, and at most {MAX_WHOLE_ROW_TOKENS:,} can be scored. "
                "Split or remove that row."
            )


def _budget(
    experiment: Experiment, alphas: Mapping[str, float], census: Mapping[str, Mapping[str, Census]], reference: str
) -> tuple[int, Literal["reference", "total"]]:
    train = experiment.train
    if train.total_updates:
        return train.total_updates, "total"
    if train.tokens:
        rates = (share * c.tokens / c.batches for task, share in shares(alphas).items() for c in census[task].values())
        return math.ceil(train.tokens / sum(rates)), "total"
    epoch = next(iter(census[reference].values())).batches
    epochs = train.epochs or min(max(DEFAULT_EPOCHS, math.ceil(DEFAULT_LEAST_UPDATES / epoch)), DEFAULT_MOST_EPOCHS)
    return train.updates or max(1, round(epochs * epoch)), "reference"
