"""Exact scores of a task on held-out rows: for validation during training, and for `evaluate`."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F
from xxhash import xxh3_128_digest

from ..models.metrics import counter, f1_counts, from_totals
from ..models.network import Network
from ..models.objectives.nvdm import Nvdm
from ..models.search import generate
from ..models.settings.search import Search
from ..models.settings.sequences import Seq2SeqTask
from ..models.settings.streams import NumberField
from ..shards.reader import Rows
from ..shards.schema import stored_name
from ..shards.vocabulary import Vocabulary
from .collate import collate
from .diagnostics import coherence, diagnose
from .ranks import Ranks
from .stream import Stream, scoring_stream
from .update import count_of

ROWS_HASHED_AT_ONCE = 256
MOST_COUNTS = 2**24


class Scored(NamedTuple):
    """An example is a row; or, where the source is an image or a vector, all the rows that have the same one."""

    metrics: dict[str, float]
    outputs: list[str]
    """Empty unless a metric needs them."""
    references: list[list[str]]
    counts: dict[str, np.ndarray]
    """By metric, a line for each example. `from_totals` makes the score from the sum of the lines."""


@contextmanager
def evaluating(module: nn.Module, *, gradients: bool = False) -> Iterator[None]:
    was_training = module.training
    module.eval()
    try:
        with torch.set_grad_enabled(gradients):
            yield
    finally:
        module.train(was_training)


def score(
    network: Network,
    vocabs: Mapping[str, Vocabulary],
    task: str,
    rows: Rows,
    ranks: Ranks,
    *,
    beam: int | None = None,
    shuffle_sources: bool = False,
    costly: bool = True,
    training_rows: Rows | None = None,
) -> Scored:
    """Score the rows as the task's first stream. Ranks take batches in turn, and all return the same numbers.

    The coherence of topics is measured on `training_rows`, if they are given.
    """
    objective, settings = network.objectives[task], network.blueprint.tasks[task]
    key, spec = next(iter(network.blueprint.streams(task).items()))
    stream = scoring_stream(spec, rows, network.blueprint.classes(task))
    if stream.labels:
        return _score_classes(network, vocabs, task, stream, ranks, shuffle_sources=shuffle_sources)
    firsts_E, example_R = np.unique(_first_with_same_source(stream), return_inverse=True)
    if shuffle_sources:
        givers_R = np.random.default_rng(0).permutation(firsts_E)[example_R]
        stream = Stream(stream.spec, rows.redealt(stream.columns[0], givers_R), seed=0)
    references: list[list[str]] = [[] for _ in firsts_E]
    texts = rows.texts(stored_name(spec.target.columns)) if spec.texts else ()
    for example, text in zip(example_R.tolist(), texts, strict=False):
        references[example].append(text)

    with evaluating(objective):
        sums: list[tuple[str, np.ndarray, np.ndarray, np.ndarray]] = []
        for examples in islice(stream.in_order(), ranks.rank, None, ranks.size):
            batch = collate(stream, examples, vocabs, ranks.device)
            values = objective.sums(key, batch, {}) | (objective.costly_sums(batch) if costly else {})
            for name, value in values.items():
                counts_B = count_of({**objective.terms, **objective.costly_terms}[name], examples)
                sums.append((name, example_R[examples.rows_B], value.double().cpu().numpy(), counts_B))
        outputs = _outputs(network, vocabs, task, stream, firsts_E, ranks, beam) if settings.output_metrics else []
        diagnosed = diagnose(objective, vocabs, stream, ranks)
        if costly and isinstance(objective, Nvdm):
            diagnosed, _ = coherence(objective, vocabs, scoring_stream(spec, training_rows or rows, ()), ranks)

    sums = ranks.gather(sums)
    terms = {term: [found[1:] for found in sums if found[0] == term] for term in {found[0] for found in sums}}
    means = {t: math.fsum(v.sum() for _, v, _ in f) / sum(int(n.sum()) for _, _, n in f) for t, f in terms.items()}
    scores, counts = objective.metrics(means) | diagnosed, {}
    wanted = [name for name in settings.metrics if costly or name not in settings.costly_metrics]
    for metric, term in objective.term_of_metric.items():
        if metric in wanted:
            lines = [_by_example(terms[name], len(firsts_E)) for name in ([term] if isinstance(term, str) else term)]
            counts[metric] = lines[0] if len(lines) == 1 else np.stack([line[:, 0] for line in lines], axis=1)
    for metric in settings.output_metrics:
        count = counter(metric, settings.language if isinstance(settings, Seq2SeqTask) else None)
        counts[metric] = np.array([count(*pair) for pair in zip(outputs, references, strict=True)], float)
        scores[metric] = from_totals(metric, counts[metric].sum(axis=0).tolist())
    return Scored({name: scores[name] for name in wanted}, outputs, references, counts)


def _by_example(found: list[tuple[np.ndarray, np.ndarray, np.ndarray]], examples: int) -> np.ndarray:
    examples_N, *columns = map(np.concatenate, zip(*found, strict=True))
    return np.stack([np.bincount(examples_N, column, examples) for column in columns], axis=1)


def _score_classes(
    network: Network,
    vocabs: Mapping[str, Vocabulary],
    task: str,
    stream: Stream,
    ranks: Ranks,
    *,
    shuffle_sources: bool,
) -> Scored:
    """A label that training never saw is always missed, and is left out of the loss."""
    objective, labels, found = network.objectives[task], stream.labels, []
    assert labels is not None
    if shuffle_sources:
        givers_R = np.random.default_rng(0).permutation(len(stream.rows))
        stream = Stream(stream.spec, stream.rows.redealt(stream.columns[0], givers_R), 0, labels)
    with evaluating(objective):
        for examples in islice(stream.in_order(), ranks.rank, None, ranks.size):
            batch = collate(stream, examples, vocabs, ranks.device)
            log_probs_BC = objective.classify(batch.fields[stream.spec.source_role])
            true_B = F.pad(log_probs_BC, (0, 1)).gather(1, batch.labels().clamp(max=log_probs_BC.shape[1])[:, None])
            found.append((examples.rows_B, log_probs_BC.argmax(dim=1).cpu().numpy(), -true_B[:, 0].cpu().numpy()))
        diagnosed = diagnose(objective, vocabs, stream, ranks)
    rows_N, *columns = map(np.concatenate, zip(*ranks.gather(found), strict=True))
    chosen_N, losses_N = (column[np.argsort(rows_N)] for column in columns)
    true_N = labels.classes_R[labels.rows_N]
    counts = {
        "accuracy": np.stack([chosen_N == true_N, np.ones(len(true_N))], axis=1),
        "loss": np.stack([losses_N, true_N < len(network.blueprint.classes(task))], axis=1).astype(float),
    }
    scores = {metric: from_totals(metric, lines.sum(axis=0).tolist()) for metric, lines in counts.items()} | diagnosed
    f1 = f1_counts(chosen_N, true_N, len(labels.classes))
    scores["f1"] = from_totals("f1", f1.sum(axis=0).tolist())
    if 2 * len(labels.classes) * len(true_N) <= MOST_COUNTS:
        counts["f1"] = f1.toarray()
    metrics = {name: scores[name] for name in network.blueprint.tasks[task].metrics}
    return Scored(metrics, [labels.classes[n] for n in chosen_N], [[labels.classes[n]] for n in true_N], counts)


def _first_with_same_source(stream: Stream) -> np.ndarray:
    rows_R = np.arange(len(stream.rows))
    if not isinstance(stream.spec.source, NumberField):
        return rows_R
    firsts: dict[bytes, int] = {}
    blocks = np.split(rows_R, rows_R[ROWS_HASHED_AT_ONCE::ROWS_HASHED_AT_ONCE])
    sources = (source for block in blocks for source in stream.rows.numbers(stream.columns[0], block))
    return np.array([firsts.setdefault(xxh3_128_digest(source.tobytes()), row) for row, source in enumerate(sources)])


def _outputs(
    network: Network,
    vocabs: Mapping[str, Vocabulary],
    task: str,
    scored: Stream,
    rows_E: np.ndarray,
    ranks: Ranks,
    beam: int | None,
) -> list[str]:
    stream, found = Stream(scored.spec.for_inference(), scored.rows, seed=0), []
    wanted_R = np.isin(np.arange(len(stream.rows)), rows_E)
    for examples in islice(stream.in_order(), ranks.rank, None, ranks.size):
        if len(examples := examples[wanted_R[examples.rows_B]]):
            source = collate(stream, examples, vocabs, ranks.device).fields[stream.spec.source_role]
            ids = generate([network.objectives[task].prompt(source)], network.blueprint.tasks[task], Search(beam=beam))
            found += zip(examples.rows_B.tolist(), map(vocabs[scored.spec.target.vocab].decode, ids), strict=True)
    return [text for _, text in sorted(ranks.gather(found))]
