"""`evaluate`, and the outputs for each example that a run keeps."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ..errors import ConfigError, DataError
from ..infra.places import Where
from ..infra.storage import atomic
from ..models.objectives.nvdm import Nvdm
from ..models.settings.search import Search
from ..pipelines.encoding import Encoder
from ..pipelines.finding import find_sources
from ..pipelines.scans import Piece
from ..pipelines.selection import Unit
from ..shards.manifest import Prepared
from ..shards.reader import Rows
from ..trainers.ranks import Ranks
from ..trainers.scoring import Scored, score
from .config_file import read_config
from .inputs import Reading, image_stores, input_place, read_settings
from .model import Model, as_model
from .plan import check_scorable
from .runs import COUNTS, Run
from .topics import plot_topics

Files = Where | Sequence[Where] | Mapping[str, Where]
Scores = dict[str, dict[str, dict[str, float]]]


def evaluate(
    model: Model | Where,
    files: Files | None = None,
    *,
    task: str | None = None,
    beam: int | None = None,
    shuffle_sources: bool = False,
    images: Where | None = None,
    reading: Reading | None = None,
) -> dict[str, Any]:
    """Score every task on its run's validation and test splits, or one task on other files.

    `files` is a path, a list of paths, or a mapping from column to aligned line file. `shuffle_sources` is a
    control: it gives each row the source of a random one, and shows how much the task makes of its source.
    """
    model, beam = as_model(model), read_config(Search, {"beam": beam}, (), {}).beam
    if files:
        splits = [(model.pick(task), "files", _read(model, model.pick(task), files, images, reading), None)]
    else:
        run = Run(model.folder.parent)
        if not run.exists:
            raise ConfigError(f"{model.folder} is not inside its run, so it has no splits. Name the files to score.")
        splits = list(_splits(model, run.prepared(), [model.pick(task)] if task or shuffle_sources else model.tasks))
        if not splits:
            raise ConfigError(f"The run {run.path} has no validation or test split. Name the files to score.")
    scores: Scores = {}
    for name, split, rows, training_rows in splits:
        spec = model.stream_spec(name)
        if shuffle_sources and not spec.labelled and spec.source.columns == spec.target.columns:
            raise ConfigError(f"The source of task {name!r} is also its target. Pick another with --task.")
        how = {"beam": beam, "shuffle_sources": shuffle_sources, "training_rows": training_rows}
        scores.setdefault(name, {})[split] = _score(model, name, rows, **how).metrics
    return {"tasks": {name: {"metrics": metrics} for name, metrics in scores.items()}}


def score_run(run: Run, model: Model, prepared: Prepared) -> Scores:
    """Score every split, and keep each example's output, references and counts in the run."""
    scores: Scores = {}
    for task, split, rows, training_rows in _splits(model, prepared, model.tasks):
        scored = _score(model, task, rows, training_rows=training_rows)
        scores.setdefault(task, {})[split] = scored.metrics
        columns = {"output": scored.outputs} if scored.outputs else {}
        counts = {
            COUNTS + metric: pa.FixedSizeListArray.from_arrays(lines.ravel(), lines.shape[1])
            for metric, lines in scored.counts.items()
        }
        with atomic(run.outputs(task, split)) as temporary:
            pq.write_table(pa.table({**columns, "references": scored.references, **counts}), temporary)
        if classes := model.network.blueprint.classes(task):
            from ..infra.plots import draw_confusion

            title = f"{task}, {split}\naccuracy {scored.metrics['accuracy']:.3f}, macro F1 {scored.metrics['f1']:.3f}"
            file = run.path / "plots" / f"confusion.{task}.{split}.png"
            draw_confusion([label for [label] in scored.references], scored.outputs, classes, title, file)
    for task in (task for task in model.tasks if isinstance(model.network.objectives[task], Nvdm)):
        rows = prepared.rows(model.stream_spec(task).corpus, "train")
        scores.setdefault(task, {"train": plot_topics(model, task, rows, run.path / "plots" / f"topics.{task}.png")})
    return scores


def _splits(model: Model, prepared: Prepared, tasks: Iterable[str]) -> Iterator[tuple[str, str, Rows, Rows | None]]:
    """With each, the training rows of a task that has topics."""
    for task in tasks:
        corpus, has_topics = model.stream_spec(task).corpus, isinstance(model.network.objectives[task], Nvdm)
        for split in (split for split in ("valid", "test") if prepared.has(corpus, split)):
            yield task, split, prepared.rows(corpus, split), prepared.rows(corpus, "train") if has_topics else None


def _score(model: Model, task: str, rows: Rows, **how: Any) -> Scored:
    return score(model.network, model.vocabs, task, rows, Ranks(model.network.device), **how)


def _read(model: Model, task: str, files: Files, images: Where | None, reading: Reading | None) -> Rows:
    spec = model.stream_spec(task)
    settings, stores = read_settings(reading, spec.source), image_stores(spec.source, images)
    label = settings.label or getattr(model.network.blueprint.tasks[task], "label", None)
    settings = settings.model_copy(update={"label": label})
    if isinstance(files, Mapping):
        location = {column: (input_place(path),) for column, path in files.items()}
    else:
        location = tuple(map(input_place, [files] if isinstance(files, str | os.PathLike) else files))
    sources = find_sources(location, settings)
    pieces = tuple(Piece(source, (), number) for number, source in enumerate(sources))
    fields = tuple(dict.fromkeys(spec.texts))
    unit = Unit(pieces=pieces, split="test", settings=settings, fields=fields, image_columns=tuple(stores))
    encoder, segments = Encoder(unit, model.vocabs, stores), []
    for encoded in map(encoder.encode, encoder.select()):
        for source, bad in map(unit.locate, encoded.bad):
            raise DataError(source.explain(bad))
        segments.append(encoded.rows)
    rows, origin = Rows(segments), str(sources[0])
    if not len(rows):
        raise DataError(f"{origin} is empty. Give a file that has rows.")
    check_scorable(
        spec, rows, model.network.blueprint.classes(task), origin if len(sources) == 1 else "One of the files"
    )
    return rows
