"""The experiment file: its sections, the defaults that depend on other settings, and the checks between sections."""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import Field

from ..errors import ConfigError, suggest
from ..infra.places import Place
from ..infra.tracking import TrackingSettings
from ..models.settings.parts import DEFAULT_VOCAB, PartSettings
from ..models.settings.streams import StreamSpec
from ..models.settings.tasks import AnyTask, TaskSettings
from ..pipelines.recipe import CorpusSettings, GivenPlace, Recipe, VocabSettings
from ..pipelines.runner import BeamSettings
from ..schedulers.order import MixSettings
from ..schedulers.quota import reference_quotas
from ..settings import Name, Settings
from ..trainers.settings import TrainSettings
from .config_file import Config, Overrides, read_config

ADAMW_RATE, ADAMW_RATE_WIDTH, ADAMW_WEIGHT_DECAY = 0.006, 256, 0.1
SGD_RATE = 1.0
CACHE = "shard.cache"  # no experiment's name has a dot


class Experiment(Settings):
    name: Name
    output: GivenPlace
    seed: int = 1
    corpora: dict[Name, CorpusSettings]
    vocabs: dict[Name, VocabSettings] = Field(default_factory=dict)
    parts: dict[Name, PartSettings] = Field(default_factory=dict)
    tasks: dict[Name, AnyTask] = Field(default_factory=dict)
    mix: MixSettings = MixSettings()
    train: TrainSettings = TrainSettings()
    tracking: TrackingSettings = TrackingSettings()
    beam: BeamSettings = BeamSettings()

    @property
    def cache(self) -> Place:
        return self.output / CACHE

    @property
    def active_tasks(self) -> dict[str, TaskSettings]:
        return {name: task for name, task in self.tasks.items() if task.alpha > 0}

    def streams(self, task: str) -> dict[str, StreamSpec]:
        return self.tasks[task].streams(self.parts)

    def recipe(self) -> Recipe:
        """Tasks with alpha 0 count too, so that the runs of a mixing experiment share vocabularies and shards."""
        specs = [spec for task in self.tasks for spec in self.streams(task).values()]
        fields = {
            corpus: list(
                dict.fromkeys(
                    (f.columns, f.vocab) for spec in specs if spec.corpus == corpus for f in spec.fields.values()
                )
            )
            for corpus in self.corpora
        }
        used = {field.vocab for spec in specs for field in spec.fields.values()}
        vocabs = {name: vocab for name, vocab in self.vocabs.items() if name in used}
        return Recipe(corpora=self.corpora, vocabs=vocabs, fields=fields)

    def describe(self) -> dict[str, Any]:
        """Every setting that shapes the result."""
        return {
            **self.model_dump(mode="json", include={"seed", "parts", "tasks", "mix"}),
            **self.recipe().describe(),
            "task_order": list(self.tasks),
            "train": self.train.model_dump(mode="json", exclude=TrainSettings.operational),
        }


def load_experiment(config: Config, overrides: Overrides = (), *, need_tasks: bool = True) -> Experiment:
    """The checked experiment, in which every task names its parts and every part and vocabulary exists."""
    path = None if isinstance(config, Mapping) else Path(config)
    defaults = {"name": re.sub(r"\W+", "-", path.stem).strip("-") if path else "experiment", "output": "runs"}
    try:
        experiment = _with_parts(read_config(Experiment, config, overrides, defaults))
        if not experiment.tasks and need_tasks:
            raise ConfigError("tasks: there is none. Add one, as in {lm: {objective: language_model, corpus: NAME}}.")
        _check_names(experiment)
        _check_columns(experiment.recipe())
        _check_tables(experiment.parts)
        return experiment.model_copy(update={"train": _resolve_train(experiment)}) if experiment.tasks else experiment
    except ConfigError as error:
        raise ConfigError(f"{path or 'config'}: {error}") from None


def _with_parts(experiment: Experiment) -> Experiment:
    tasks, parts = {}, dict(experiment.parts)
    for name, task in experiment.tasks.items():
        tasks[name], private = task.with_parts(name, experiment.parts)
        parts |= private
    vocabs = {DEFAULT_VOCAB: VocabSettings(), **experiment.vocabs}
    return experiment.model_copy(update={"tasks": tasks, "parts": parts, "vocabs": vocabs})


def _check_names(experiment: Experiment) -> None:
    for name, part in experiment.parts.items():
        if part.vocab not in experiment.vocabs:
            owner = f"tasks.{name.split('.')[0]}" if "." in name else f"parts.{name}"
            raise ConfigError(
                f"{owner}.vocab: unknown vocabulary {part.vocab!r}. {suggest(part.vocab, experiment.vocabs)}"
            )
    for name in experiment.tasks:
        for corpus in (spec.corpus for spec in experiment.streams(name).values()):
            if corpus not in experiment.corpora:
                raise ConfigError(
                    f"tasks.{name}.corpus: unknown corpus {corpus!r}. {suggest(corpus, experiment.corpora)}"
                )


def _check_columns(recipe: Recipe) -> None:
    for name, corpus in recipe.corpora.items():
        texts = {columns for columns, _ in recipe.fields[name]}
        for column in (column for columns in texts for column in columns):
            if key := "images" if column in corpus.images else "vectors" if column in corpus.vectors else None:
                raise ConfigError(f"corpora.{name}.{key}: a task reads {column!r} as text. Give it a text column.")
        if corpus.max_length_ratio and len(texts) == 1:
            raise ConfigError(f"corpora.{name}.max_length_ratio compares columns, and tasks use only one. Remove it.")


def _check_tables(parts: Mapping[str, PartSettings]) -> None:
    owners: dict[str, str] = {}
    for name, part in parts.items():
        for table in part.tables(name):
            first = owners.setdefault(table, name)
            if (parts[first].vocab, parts[first].table_width) != (part.vocab, part.table_width):
                raise ConfigError(
                    f"parts.{name} and parts.{first} share the table {table!r}, but differ in vocabulary or "
                    "embedding width. Give them the same `vocab` and `embedding_width`."
                )


def _resolve_train(experiment: Experiment) -> TrainSettings:
    train, tasks = experiment.train, experiment.tasks
    reference = train.reference or next(iter(tasks))
    if reference not in tasks:
        raise ConfigError(f"train.reference: unknown task {reference!r}. {suggest(reference, tasks)}")
    if tasks[reference].alpha == 0:
        raise ConfigError(
            f"tasks.{reference}.alpha is 0, but the budget counts the updates of this, the reference task. "
            "Raise its alpha, or name another task in train.reference."
        )
    alphas = {name: task.alpha for name, task in tasks.items()}
    if train.updates:  # an alpha that earns no update is refused now if the budget allows, and else by the plan
        reference_quotas(alphas, reference, train.updates)
    choices = [
        f"{name}.{metric}"
        for name, task in experiment.active_tasks.items()
        if experiment.corpora[task.corpus].valid is not None
        for metric in task.metrics
    ]
    main = f"{reference}.{tasks[reference].metrics[0]}"
    select = train.select or (main if main in choices else None)
    if select is not None and select not in choices:
        raise ConfigError(
            f"train.select: {select!r} is not TASK.METRIC for a task that trains and has a `valid` split. "
            f"{suggest(select, choices)}"
        )
    if train.patience and select is None:
        raise ConfigError(f"train.patience needs validation. Add `valid` to corpora.{tasks[reference].corpus}.")

    if train.optimizer == "adamw":  # wider layers want smaller steps
        widest = max([ADAMW_RATE_WIDTH, *(part.width for part in experiment.parts.values())])
        rate, decay = ADAMW_RATE * math.sqrt(ADAMW_RATE_WIDTH / widest), ADAMW_WEIGHT_DECAY
    else:
        rate, decay = SGD_RATE, 0.0
    return train.model_copy(
        update={
            "reference": reference,
            "select": select,
            "learning_rate": train.learning_rate or rate,
            "weight_decay": decay if train.weight_decay is None else train.weight_decay,
        }
    )
