"""The experiment file: its sections, and the defaults that depend on other settings."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import Field, InstanceOf, PrivateAttr

from ..errors import ConfigError, suggest
from ..infra.cluster import ClusterSettings
from ..infra.places import Place
from ..infra.tracking import TrackingSettings
from ..models.settings.blueprint import AnyTask, owners
from ..models.settings.classifier import LabelledTask
from ..models.settings.parts import DEFAULT_VOCAB, AnyPart
from ..models.settings.streams import NumberField, StreamSpec
from ..models.settings.tasks import TaskSettings
from ..pipelines.readers.base import LABEL
from ..pipelines.recipe import CorpusSettings, GivenPlace, Recipe, VocabSettings
from ..pipelines.runner import BeamSettings
from ..plugins import Plugin, source_digests
from ..schedulers.mixture import Mixture
from ..schedulers.policies import AnyPolicy, Fixed
from ..settings import Name, Settings
from ..trainers.job import Origin
from ..trainers.settings import TrainSettings
from .attempts import RetrainSettings
from .checks import check_sections, gates_of, unknown_corpus, validated_metrics
from .config_file import Config, Overrides, merged, validated
from .init_from import SavedPart, inherit, origins
from .stages import StageSettings, Staging, same_owners
from .word_files import WordFile, find_word_files

ADAMW_RATE, ADAMW_WEIGHT_DECAY = 0.006, 0.1
SGD_RATE = 1.0
CACHE = "shard.cache"  # no experiment's name has a dot


class Experiment(Settings):
    """With `stages`, `load_experiment` gives the last stage, as an experiment that knows those before it."""

    plugins: tuple[InstanceOf[Plugin], ...] = ()
    """First, so that a worker has them before it meets their classes."""
    name: Name
    output: GivenPlace
    seed: int = 1
    corpora: dict[Name, CorpusSettings]
    vocabs: dict[Name, VocabSettings] = Field(default_factory=dict)
    parts: dict[Name, AnyPart] = Field(default_factory=dict)
    tasks: dict[Name, AnyTask] = Field(default_factory=dict)
    mix: AnyPolicy = Fixed()
    train: TrainSettings = TrainSettings()
    stages: dict[Name, StageSettings] = Field(default_factory=dict)
    tracking: TrackingSettings = TrackingSettings()
    retrain: RetrainSettings = RetrainSettings()
    beam: BeamSettings = BeamSettings()
    cluster: ClusterSettings = ClusterSettings()
    _saved_parts: dict[str, SavedPart] = PrivateAttr(default_factory=dict)
    _word_files: dict[str, WordFile] = PrivateAttr(default_factory=dict)
    _staging: Staging | None = PrivateAttr(None)
    _start: tuple[Place, str] | None = PrivateAttr(None)

    def with_vocabs(self, vocabs: Mapping[str, VocabSettings]) -> "Experiment":
        changed = self.model_copy(update={"vocabs": {**self.vocabs, **vocabs}})
        if staging := self._staging:
            recipe = replace(staging.recipe, vocabs={**staging.recipe.vocabs, **vocabs})
            changed._staging = Staging(staging.name, recipe, staging.before and staging.before.with_vocabs(vocabs))
        return changed

    def starting_from(self, weights: Place, content: str) -> "Experiment":
        """The weights have this experiment's own names, and take the place of any earlier stages."""
        changed = self.model_copy()
        changed._start, changed._staging = (weights, content), self._staging and self._staging._replace(before=None)
        return changed

    @property
    def starts_warm(self) -> bool:
        return self._start is not None

    @property
    def stage(self) -> str:
        return self._staging.name if self._staging else ""

    @property
    def word_files(self) -> dict[str, WordFile]:
        """By the table or task that starts from it."""
        return self._word_files

    def chain(self) -> list["Experiment"]:
        """The stages before this one, on its seed and its machine, and then this one."""
        if not (self._staging and (before := self._staging.before)):
            return [self]
        machine = {key: getattr(before.train, key) or getattr(self.train, key) for key in ("workers", "threads")}
        update = {"seed": self.seed, "train": before.train.model_copy(update=machine)}
        return [*before.model_copy(update=update).chain(), self]

    @property
    def saved_parts(self) -> dict[str, SavedPart]:
        return self._saved_parts

    @property
    def origins(self) -> dict[str, Origin]:
        found = origins(self.saved_parts, self.parts, self.tasks)
        return found | same_owners(self._start[0], owners(self.parts, self.tasks), self.parts) if self._start else found

    @property
    def cache(self) -> Place:
        return self.output / CACHE

    @property
    def scoring_device(self) -> str:
        """The machine that runs the command may lack the GPUs of its cluster."""
        return "auto" if self.cluster.head and self.train.device == "cuda" else self.train.device

    @property
    def active_tasks(self) -> dict[str, TaskSettings]:
        return {name: self.tasks[name] for name in self.mix.trained({n: t.alpha for n, t in self.tasks.items()})}

    def streams(self, task: str) -> dict[str, StreamSpec]:
        return self.tasks[task].streams(self.parts)

    def recipe(self) -> Recipe:
        """Tasks with alpha 0 count too, so that the runs of a mixing experiment share vocabularies and shards."""
        if self._staging:
            return self._staging.recipe
        specs = [spec for task in self.tasks for spec in self.streams(task).values()]
        fields = {
            corpus: list(dict.fromkeys((f.columns, f.vocab) for s in specs if s.corpus == corpus for f in s.texts))
            for corpus in self.corpora
        }
        used = {field.vocab for spec in specs for field in spec.texts}
        vocabs = {name: vocab for name, vocab in self.vocabs.items() if name in used}
        return Recipe(corpora=self.corpora, vocabs=vocabs, fields=fields)

    def describe(self) -> dict[str, Any]:
        """Every setting that shapes the result."""
        code = source_digests(self.plugins, [self.mix, *self.parts.values(), *self.tasks.values()])
        starts = {name: f"{saved.name}@{saved.content}" for name, saved in self.saved_parts.items()}
        words = {owner: file.content for owner, file in self.word_files.items()}
        after = self._staging and self._staging.before and self._staging.before.describe()
        optional = {"plugins": code, "init_from": starts, "word_vectors": words, "stage": self.stage}
        optional["start"] = self._start and self._start[1]
        optional["after"] = after and {key: after[key] for key in after.keys() - {"seed", "corpora", "vocabs"}}
        return {
            **{key: value for key, value in optional.items() if value},
            **self.model_dump(mode="json", include={"seed", "parts", "tasks", "mix"}),
            **self.recipe().describe(),
            "task_order": list(self.tasks),
            "train": self.train.model_dump(mode="json", exclude=TrainSettings.operational),
        }


def load_experiment(
    config: Config, overrides: Overrides = (), *, need_tasks: bool = True, tracking_uri: str | None = None
) -> Experiment:
    """The checked experiment, in which every task names its parts and every part and vocabulary exists."""
    path = None if isinstance(config, Mapping) else Path(config)
    defaults = {"name": re.sub(r"\W+", "-", path.stem).strip("-") if path else "experiment", "output": "runs"}
    try:
        given, folder = merged(config, overrides, defaults)
        if tracking_uri and isinstance(tracking := given.get("tracking", {}), Mapping):
            given = {**given, "tracking": {**tracking, "uri": tracking_uri}}
        files = given.get("plugins", [])
        plugins = [Plugin.load(str(file), folder.path) for file in (files if isinstance(files, list) else [files])]
        given, saved_parts = inherit({**given, "plugins": plugins}, folder)
        experiment = _with_labels(_with_parts(validated(Experiment, given, folder)))
        experiment.saved_parts.update(saved_parts)
        experiment.word_files.update(find_word_files(experiment.parts, experiment.tasks, folder))
        if not experiment.tasks and need_tasks:
            raise ConfigError("tasks: there is none. Add one, as in {lm: {objective: language_model, corpus: NAME}}.")
        check_sections(experiment)
        if experiment.tasks:
            experiment = _last_stage(experiment) if experiment.stages else _resolved(experiment)
        if experiment.retrain.gate:
            gates_of(experiment)
        return experiment
    except ConfigError as error:
        raise ConfigError(f"{path or 'config'}: {error}") from None


def _with_parts(experiment: Experiment) -> Experiment:
    tasks, parts, vocabs = {}, dict(experiment.parts), {DEFAULT_VOCAB: VocabSettings(), **experiment.vocabs}
    for name, task in experiment.tasks.items():
        chosen = DEFAULT_VOCAB in experiment.vocabs or "vocab" in task.model_fields_set or task.part_names
        if task.suitable_vocab and not chosen:
            vocabs.setdefault(task.objective, VocabSettings(**task.suitable_vocab))
            task = task.model_copy(update={"vocab": task.objective})
        if (corpus := experiment.corpora.get(task.corpus)) is None:
            raise unknown_corpus(experiment, name, task.corpus)
        numbers = {column: NumberField(column, "image", corpus.image_size) for column in corpus.images}
        numbers |= {column: NumberField(column, "vector", size) for column, size in corpus.vectors.items()}
        tasks[name], filled = task.with_parts(name, {part: parts[part] for part in experiment.parts}, numbers)
        parts |= filled
    return experiment.model_copy(update={"tasks": tasks, "parts": parts, "vocabs": vocabs})


def _with_labels(experiment: Experiment) -> Experiment:
    """A corpus stores one column of labels, which it or its tasks may name."""
    corpora, tasks = dict(experiment.corpora), dict(experiment.tasks)
    columns = {name: corpus.label for name, corpus in corpora.items() if corpus.label}
    for name, task in experiment.tasks.items():
        if not isinstance(task, LabelledTask):
            continue
        label = task.label or experiment.corpora[task.corpus].label or LABEL
        if columns.setdefault(task.corpus, label) != label:
            raise ConfigError(
                f"tasks.{name}.label is {label!r}, but corpus {task.corpus!r} is read with the labels in "
                f"{columns[task.corpus]!r}. List its files as a second corpus for this task."
            )
        corpora[task.corpus] = corpora[task.corpus].model_copy(update={"label": None if label == LABEL else label})
        tasks[name] = task.model_copy(update={"label": label})
    return experiment.model_copy(update={"corpora": corpora, "tasks": tasks})


def _last_stage(whole: Experiment) -> Experiment:
    stage, trained = None, set[str]()
    for name, settings in whole.stages.items():
        try:
            stage, before = whole.model_copy(update=settings.applied(whole, trained)), stage
            stage._staging = Staging(name, whole.recipe(), before)
            stage._saved_parts = {part: saved for part, saved in whole.saved_parts.items() if part in stage.parts}
            stage._word_files = {o: f for o, f in whole.word_files.items() if o in owners(stage.parts, stage.tasks)}
            stage = _resolved(stage)
            trained.update(part for task in stage.active_tasks.values() for part in task.part_names)
        except ConfigError as error:
            raise ConfigError(f"stages.{name}.{error}") from None
    assert stage is not None
    return stage


def _resolved(experiment: Experiment) -> Experiment:
    """`train.learning_rate` is the optimiser's. It goes to Paragraph Vector only if no task needs an optimiser."""
    tasks, train = experiment.tasks, experiment.train
    if all(task.own_rate for task in tasks.values()):
        given = train.learning_rate
        tasks = {n: t.model_copy(update={"learning_rate": dict(t)["learning_rate"] or given}) for n, t in tasks.items()}
        train = train.model_copy(
            update={"learning_rate": next(iter(tasks.values())).own_rate, "warmup": train.warmup or 0}
        )
    experiment = experiment.model_copy(update={"tasks": tasks, "train": train})
    return experiment.model_copy(update={"train": _resolve_train(experiment)})


def _resolve_train(experiment: Experiment) -> TrainSettings:
    train, tasks = experiment.train, experiment.tasks
    reference = train.reference or next(iter(tasks))
    if reference not in tasks:
        raise ConfigError(f"train.reference: unknown task {reference!r}. {suggest(reference, tasks)}")
    if reference not in experiment.active_tasks:
        raise ConfigError(
            f"tasks.{reference}.alpha is 0, but the budget counts the updates of this, the reference task. "
            "Raise its alpha, or name another task in train.reference."
        )
    if train.updates and experiment.mix == Fixed():  # an alpha that earns no update; in other cases, the plan says so
        alphas = {name: task.alpha for name, task in experiment.active_tasks.items()}
        _ = Mixture(alphas=alphas, reference=reference, budget=train.updates).quotas
    choices = [f"{task}.{metric}" for task, metrics in validated_metrics(experiment).items() for metric in metrics]
    main = f"{reference}.{tasks[reference].metrics[0]}"
    select = train.select or (main if main in choices else None)
    if select is not None and select not in choices:
        raise ConfigError(
            f"train.select: {select!r} is not TASK.METRIC for a task that trains and has a `valid` split. "
            f"{suggest(select, choices)}"
        )
    if train.patience and select is None:
        raise ConfigError(f"train.patience needs validation. Add `valid` to corpora.{tasks[reference].corpus}.")

    if train.optimizer == "adamw":
        limits = [piece.adamw_rate for piece in (*experiment.parts.values(), *tasks.values())]
        rate, decay = min([ADAMW_RATE, *limits]), ADAMW_WEIGHT_DECAY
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
