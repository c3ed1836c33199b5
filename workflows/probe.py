"""`probe`: what a model's frozen vectors are worth, beside two baselines that need no training."""

import logging
import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ..errors import ConfigError
from ..infra.places import Where
from ..models.probing import Features, features, probe_scores, tfidf
from ..models.settings.streams import NumberField
from ..pipelines.readers.base import TEXT
from .chunks import ROWS_AT_ONCE
from .infer import blaming
from .inputs import Reading, input_place
from .model import Model, as_model
from .probe_sets import Kind, ProbeSet, read_set

log = logging.getLogger(__name__)


def probe(
    model: Model | Where,
    data: Where | Sequence[Where],
    *,
    test: Where | None = None,
    task: str | None = None,
    text: str = TEXT,
    pair: str | None = None,
    kind: Kind | None = None,
    reading: Reading | None = None,
) -> dict[str, Any]:
    """Score the model, an untrained copy of it and TF-IDF on each set of labelled texts or pairs.

    A set is a file, which is cross-validated unless `test` is given; or a folder with `train`, `dev` and `test` files.
    """
    given = list(dict.fromkeys([data] if isinstance(data, str | os.PathLike) else data))
    if not given or (test and len(given) > 1):
        raise ConfigError("Give one set with --test, or several without it.")
    sets = [read_set(each, test, text=text, pair=pair, kind=kind, reading=reading) for each in given]
    names = [input_place(each).resolve().name.partition(".")[0] for each in given]
    model = as_model(model)
    if isinstance(model.stream_spec(task).source, NumberField):
        raise ConfigError("Probes are for text, and this task reads none. Pick another with --task.")
    systems: dict[str, Callable[[Sequence[Sequence[str]], np.ndarray], list[Features]]] = {
        "model": partial(_embedded, model, task),
        "untrained": partial(_embedded, model.untrained(), task),
        "tfidf": tfidf,
    }
    results = {}
    for name, each, found in zip(names if len(set(names)) == len(names) else map(str, given), given, sets, strict=True):
        log.info("Probing %s", name)
        training_N, results[name] = found.problem.splits_N == "train", _summary(found)
        for system, vectorise in systems.items():
            with blaming(each):
                vectors = vectorise(found.columns, training_N)
            results[name][system] = probe_scores(features(vectors, training_N), found.problem)
            if system == "model":
                results[name]["null_vectors"] = sum(int(np.count_nonzero(~v.any(axis=1))) for v in vectors)
    return {"sets": results}


def _embedded(model: Model, task: str | None, columns: Sequence[Sequence[str]], _: np.ndarray) -> list[Features]:
    starts = range(0, len(columns[0]), ROWS_AT_ONCE)
    return [
        np.concatenate([model.embed(texts[at : at + ROWS_AT_ONCE], task=task) for at in starts]) for texts in columns
    ]


def _summary(found: ProbeSet) -> dict[str, Any]:
    splits, counts = np.unique(found.problem.splits_N, return_counts=True)
    return {
        "kind": "scores" if found.problem.scored else "classes",
        "pairs": found.problem.paired,
        "scored_on": "test" if "test" in splits else "cross-validation",
        "rows": dict(zip(splits.tolist(), counts.tolist(), strict=True)),
        "left_out": found.unlabelled,
    }
