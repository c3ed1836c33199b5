"""The champion and a candidate, scored on the same validation rows."""

import math
from typing import Any

import numpy as np

from ..models.metrics import HIGHER_IS_BETTER
from ..models.objectives.nvdm import Nvdm
from ..shards.manifest import Prepared
from ..shards.reader import Rows
from ..shards.schema import stored_name
from ..trainers.ranks import Ranks
from ..trainers.scoring import Scored, score
from .checks import gates_of
from .experiment import Experiment
from .model import Model

UNKNOWN_WORD_NATS = math.log(10**7)
"""What it costs to say which word an unknown one was, if it may be any of that many."""


def judge(experiment: Experiment, prepared: Prepared, champion: Model | None, candidate: Model) -> list[dict[str, Any]]:
    """Each gate with both scores. One passes unopposed if the champion has no such task, metric or columns."""
    gates, verdicts = gates_of(experiment), []
    for task in dict.fromkeys(key.partition(".")[0] for key in gates):
        theirs, ours = _scores(prepared, task, champion, candidate)
        for key, margin in gates.items():
            if key.startswith(f"{task}."):
                metric = key.partition(".")[2]
                old, new, sign = theirs.get(metric), ours[metric], 1 if metric in HIGHER_IS_BETTER else -1
                passed = old is None or round(sign * (new - old) + margin, 12) >= 0
                verdicts.append({"metric": key, "champion": old, "candidate": new, "margin": margin, "passed": passed})
    return verdicts


def _scores(
    prepared: Prepared, task: str, champion: Model | None, candidate: Model
) -> tuple[dict[str, float], dict[str, float]]:
    spec = candidate.stream_spec(task)
    rows = prepared.rows(spec.corpus, "valid")
    ours = _score(candidate, task, rows)
    if champion is None or not _reads_alike(champion, candidate, task):
        return {}, ours.metrics
    their_rows = rows.recoded(champion.stream_spec(task).texts, champion.vocabs)
    theirs = _score(champion, task, their_rows)
    if _same_vocab(champion, candidate, task) or spec.labelled or not (nats := _nats(candidate, task, rows, ours)):
        return theirs.metrics, ours.metrics
    # A likelihood counts other tokens in another vocabulary, and unknown words come cheap. Whole texts compare.
    ratio = _nats(champion, task, their_rows, theirs) / nats
    scaled = {metric: value * ratio for metric, value in ours.metrics.items() if metric in ("loss", "nll", "bound")}
    powers = {metric: value**ratio for metric, value in ours.metrics.items() if metric.endswith("perplexity")}
    return theirs.metrics | scaled | powers, ours.metrics


def _reads_alike(champion: Model, candidate: Model, task: str) -> bool:
    def reading(model: Model) -> object:
        fields = model.stream_spec(task).fields.values()
        return model.network.blueprint.tasks[task].objective, [(f.columns, getattr(f, "shape", None)) for f in fields]

    return task in champion.tasks and reading(champion) == reading(candidate)


def _same_vocab(champion: Model, candidate: Model, task: str) -> bool:
    """That of what is predicted."""
    targets = [[m.vocabs[f.vocab].definition for f in m.stream_spec(task).texts[-1:]] for m in (champion, candidate)]
    return targets[0] == targets[1]


def _score(model: Model, task: str, rows: Rows) -> Scored:
    """Topics are scored for coherence on these rows too, since the training rows are in one vocabulary only."""
    return score(model.network, model.vocabs, task, rows, Ranks(model.network.device))


def _nats(model: Model, task: str, rows: Rows, scored: Scored) -> float:
    """The cost of all the rows' texts; 0 if the task gives them no likelihood."""
    spec, total = model.stream_spec(task), "loss" if isinstance(model.network.objectives[task], Nvdm) else "nll"
    if total not in scored.counts:
        return 0
    unknown = rows.occurrences(stored_name(*spec.target), model.vocabs[spec.target.vocab].unknown)
    times_predicted = 2 if spec.neighbours else 0.5 if spec.halves else 1
    return float(np.sum(scored.counts[total][:, 0])) + UNKNOWN_WORD_NATS * unknown * times_predicted
