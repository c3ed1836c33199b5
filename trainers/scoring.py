"""Exact scores of a task on held-out rows: for validation during training, and for `evaluate`."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import islice

import torch
from torch import nn

from ..models.network import Network
from ..shards.reader import Rows
from ..shards.schema import stored_name
from ..shards.vocabulary import Vocabulary
from .collate import collate
from .ranks import Ranks
from .stream import Stream
from .update import count_of


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    was_training = module.training
    module.eval()
    try:
        with torch.no_grad():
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
) -> dict[str, float]:
    """Score the rows as the task's first stream. Ranks take batches in turn, and all return the same numbers."""
    objective = network.objectives[task]
    key, spec = next(iter(network.blueprint.streams(task).items()))
    stream = Stream(spec.for_scoring(), rows, seed=0)
    sums: list[tuple[str, float, int]] = []
    outputs: list[tuple[int, str]] = []
    with evaluating(objective):
        for examples in islice(stream.epoch(), ranks.rank, None, ranks.size):
            batch = collate(stream, examples, vocabs, ranks.device)
            for name, value in objective.sums(key, batch, {}).items():
                sums.append((name, value.item(), count_of(objective.terms[name], examples)))
            if objective.scores_outputs:
                texts = map(vocabs[spec.target.vocab].decode, objective.generate(batch[spec.source_role], beam=beam))
                outputs += zip(examples.rows_B.tolist(), texts, strict=True)

    sums = ranks.gather(sums)
    means = {
        name: math.fsum(value for of, value, _ in sums if of == name) / sum(n for of, _, n in sums if of == name)
        for name in {name for name, _, _ in sums}
    }
    references = rows.texts(stored_name(spec.target.columns)) if objective.scores_outputs else []
    scores = objective.metrics(means, [text for _, text in sorted(ranks.gather(outputs))], references)
    return {name: scores[name] for name in network.blueprint.tasks[task].metrics}
