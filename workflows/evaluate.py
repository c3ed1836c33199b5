"""`evaluate`."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ..errors import ConfigError, DataError
from ..infra.places import Where
from ..pipelines.encoding import Encoder
from ..pipelines.finding import find_sources
from ..pipelines.scans import Piece
from ..pipelines.selection import Unit
from ..shards.manifest import Prepared
from ..shards.reader import Rows
from ..trainers.ranks import Ranks
from ..trainers.scoring import score
from .inputs import Reading, input_place, read_settings
from .model import Model, as_model
from .plan import check_scorable
from .runs import Run

Files = Where | Sequence[Where] | Mapping[str, Where]
Scores = dict[str, dict[str, dict[str, float]]]


def evaluate(
    model: Model | Where,
    files: Files | None = None,
    *,
    task: str | None = None,
    beam: int | None = None,
    reading: Reading | None = None,
) -> dict[str, Any]:
    """Score every task on its run's validation and test splits, or one task on other files.

    `files` is a path, a list of paths, or a mapping from column to aligned line file.
    """
    model = as_model(model)
    if files:
        task = model.pick(task)
        scores = {task: {"files": _score(model, task, _read(model, task, files, reading), beam)}}
    else:
        run = Run(model.folder.parent)
        if not run.exists:
            raise ConfigError(f"{model.folder} is not inside its run, so it has no splits. Name the files to score.")
        scores = score_splits(model, run.prepared(), [model.pick(task)] if task else model.tasks, beam)
        if not any(scores.values()):
            raise ConfigError(f"The run {run.path} has no validation or test split. Name the files to score.")
    return {"tasks": {name: {"metrics": metrics} for name, metrics in scores.items()}}


def score_splits(model: Model, prepared: Prepared, tasks: Iterable[str], beam: int | None = None) -> Scores:
    corpora = {task: model.stream_spec(task).corpus for task in tasks}
    return {
        task: {
            split: _score(model, task, prepared.rows(corpus, split), beam)
            for split in ("valid", "test")
            if prepared.has(corpus, split)
        }
        for task, corpus in corpora.items()
    }


def _score(model: Model, task: str, rows: Rows, beam: int | None) -> dict[str, float]:
    return score(model.network, model.vocabs, task, rows, Ranks(model.network.device), beam=beam)


def _read(model: Model, task: str, files: Files, reading: Reading | None) -> Rows:
    spec, settings = model.stream_spec(task), read_settings(reading)
    fields = tuple(dict.fromkeys(spec.fields.values()))
    if isinstance(files, Mapping):
        location = {column: (input_place(path),) for column, path in files.items()}
    else:
        location = tuple(map(input_place, [files] if isinstance(files, str | os.PathLike) else files))
    sources = find_sources(location, settings)
    pieces = tuple(Piece(source, (), number) for number, source in enumerate(sources))
    encoder = Encoder(Unit(pieces=pieces, split="test", settings=settings, fields=fields), model.vocabs)
    rows, origin = Rows(encoder.encode(selected).rows for selected in encoder.select()), str(sources[0])
    if not len(rows):
        raise DataError(f"{origin} is empty. Give a file that has rows.")
    check_scorable(spec, rows, origin if len(sources) == 1 else "One of the files")
    return rows
