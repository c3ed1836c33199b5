"""`evaluate`."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..errors import ConfigError, DataError
from ..pipelines.selection import Unit
from ..pipelines.sources import find_sources
from ..shards.manifest import Prepared
from ..shards.reader import Rows
from ..trainers.ranks import Ranks
from ..trainers.scoring import score
from .model import Model, as_model
from .plan import check_scorable
from .runs import Run

Files = str | Path | Sequence[str | Path] | Mapping[str, str | Path]
Scores = dict[str, dict[str, dict[str, float]]]


def evaluate(
    model: Model | str | Path, files: Files | None = None, *, task: str | None = None, beam: int | None = None
) -> dict[str, Any]:
    """Score every task on its run's validation and test splits, or one task on other files.

    `files` is a path, a list of paths, or a mapping from column to aligned line file.
    """
    model = as_model(model)
    if files:
        task = model.pick(task)
        scores = {task: {"files": _score(model, task, _read(model, task, files), beam)}}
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


def _read(model: Model, task: str, files: Files) -> Rows:
    spec = model.stream_spec(task)
    fields = tuple(dict.fromkeys(spec.fields.values()))
    if isinstance(files, Mapping):
        sources = find_sources({column: (str(path),) for column, path in files.items()})
    else:
        sources = find_sources(tuple(map(str, [files] if isinstance(files, str | Path) else files)))
    segments = []
    for source in sources:
        unit = Unit(source=source, content=(), index=0, split="test", fields=fields)
        segments += [unit.encode(block, split, model.vocabs) for split, block, _ in unit.select()]
    rows, origin = Rows(segments), ", ".join(map(str, sources))
    if not len(rows):
        raise DataError(f"{origin} is empty. Give a file that has rows.")
    check_scorable(spec, rows, origin)
    return rows
