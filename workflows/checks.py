"""The checks between the sections of an experiment."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from ..errors import ConfigError, suggest
from ..models.settings.parts import PartSettings, TextPart
from ..models.settings.streams import NumberField

if TYPE_CHECKING:
    from .experiment import Experiment


def check_sections(experiment: "Experiment") -> None:
    _check_names(experiment)
    _check_columns(experiment)
    _check_tables(experiment.parts)
    _ = experiment.origins


def _check_names(experiment: "Experiment") -> None:
    for name, part in experiment.parts.items():
        if part.freeze and not part.init_from:
            raise ConfigError(f"parts.{name}.freeze would keep random weights. Add `init_from`, or remove it.")
        if isinstance(part, TextPart) and part.vocab not in experiment.vocabs:
            owner = f"tasks.{name.split('.')[0]}" if "." in name else f"parts.{name}"
            raise ConfigError(
                f"{owner}.vocab: unknown vocabulary {part.vocab!r}. {suggest(part.vocab, experiment.vocabs)}"
            )
    for name in experiment.tasks:
        for spec in experiment.streams(name).values():
            if spec.corpus not in experiment.corpora:
                raise unknown_corpus(experiment, name, spec.corpus, "unlabelled" if spec.unlabelled_of else "corpus")
            for vocab in {field.vocab for field in spec.texts} - experiment.vocabs.keys():
                raise ConfigError(
                    f"tasks.{name}.vocab: unknown vocabulary {vocab!r}. {suggest(vocab, experiment.vocabs)}"
                )


def validated_metrics(experiment: "Experiment") -> dict[str, tuple[str, ...]]:
    """Of each task that trains and has a `valid` split. The main one is first."""
    tasks = experiment.active_tasks.items()
    return {name: task.metrics for name, task in tasks if experiment.corpora[task.corpus].valid is not None}


def gates_of(experiment: "Experiment") -> dict[str, float]:
    """By TASK.METRIC, how much worse than the champion a candidate may be."""
    found, given = validated_metrics(experiment), experiment.retrain.gate
    if not found:
        raise ConfigError("`retrain` compares models on validation rows. Add `valid` to a task's corpus, as in 0.1.")
    choices = [f"{task}.{metric}" for task, metrics in found.items() for metric in metrics]
    for key in (key for key in given if key not in choices):
        raise ConfigError(
            f"retrain.gate: {key!r} is not TASK.METRIC for a task that trains and has a `valid` split. "
            f"{suggest(key, choices)}"
        )
    return given or {f"{task}.{metrics[0]}": 0.0 for task, metrics in found.items()}


def unknown_corpus(experiment: "Experiment", task: str, corpus: str, key: str = "corpus") -> ConfigError:
    return ConfigError(f"tasks.{task}.{key}: unknown corpus {corpus!r}. {suggest(corpus, experiment.corpora)}")


def _check_columns(experiment: "Experiment") -> None:
    recipe = experiment.recipe()
    for spec in (spec for task in experiment.tasks for spec in experiment.streams(task).values()):
        corpus = recipe.corpora[spec.corpus]
        if isinstance(spec.source, NumberField) and corpus.fractions and not (corpus.split_by or corpus.images):
            raise ConfigError(
                f"corpora.{spec.corpus}: rows with the same vector would be held out separately, and leak. Set "
                "`split_by` to a column that they share, such as an id."
            )
    for name, corpus in recipe.corpora.items():
        texts = {columns for columns, _ in recipe.fields[name]}
        for column in (column for columns in texts for column in columns):
            if key := "images" if column in corpus.images else "vectors" if column in corpus.vectors else None:
                raise ConfigError(
                    f"corpora.{name}.{key}: a task reads {column!r} as text. Give it a text column, or make that the "
                    f"source of a seq2seq task whose encoder has `kind: {'conv' if key == 'images' else 'projection'}`."
                )
        if corpus.max_length_ratio and len(texts) == 1:
            raise ConfigError(f"corpora.{name}.max_length_ratio compares columns, and tasks use only one. Remove it.")


def _check_tables(parts: Mapping[str, PartSettings]) -> None:
    owners: dict[str, str] = {}
    texts = {name: part for name, part in parts.items() if isinstance(part, TextPart)}
    for name, part in texts.items():
        for table in part.tables(name):
            first = owners.setdefault(table, name)
            if (texts[first].vocab, texts[first].table_width) != (part.vocab, part.table_width):
                raise ConfigError(
                    f"parts.{name} and parts.{first} share the table {table!r}, but differ in vocabulary or "
                    "embedding width. Give them the same `vocab` and `embedding_width`."
                )
