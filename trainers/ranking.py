"""How often a Skip-Thought model picks a sentence's true successor out of ten."""

import math
from collections.abc import Mapping

import numpy as np
import torch

from ..models.batch import Tokens
from ..models.objectives.skip_thought import SkipThought
from ..models.settings.streams import LEAST_RANKED, BatchSettings
from ..shards.vocabulary import Vocabulary
from .collate import collate
from .ranks import Ranks
from .stream import Stream

MOST_SENTENCES = 1000


def ranking_accuracy(objective: SkipThought, vocabs: Mapping[str, Vocabulary], stream: Stream, ranks: Ranks) -> float:
    """Random sentences form groups of ten, and each must pick its successor among the group's. Chance is 0.1.

    Likelihood alone would pick the shortest. So a candidate scores by how much likelier the sentence's vector makes
    it than the mean of all the sentences' vectors does. A tie shares the point.
    """
    drawn = stream.examples(np.random.default_rng(0).permutation(stream.size)[: 100 * MOST_SENTENCES])[:MOST_SENTENCES]
    groups = drawn[: len(drawn) // LEAST_RANKED * LEAST_RANKED].batches(BatchSettings(examples=LEAST_RANKED))
    batches = [collate(stream, group, vocabs, ranks.device) for group in groups]
    thoughts = [objective.thoughts(batch["source"]) for batch in batches]
    means, points = [torch.cat(each).mean(dim=0, keepdim=True) for each in zip(*thoughts, strict=True)], []
    for batch, own in list(zip(batches, thoughts, strict=True))[ranks.rank :: ranks.size]:
        vectors, scores = [torch.cat(pair) for pair in zip(own, means, strict=True)], []
        for framed_T, length in zip(batch["next"].framed_BT, batch["next"].lengths_B, strict=True):
            candidate = Tokens(framed_T[: length + 1].expand(LEAST_RANKED + 1, -1), length.expand(LEAST_RANKED + 1))
            nll_S = objective.decode("next", vectors, candidate)[1]
            scores.append(nll_S[-1] - nll_S[:-1])
        scores_SC = torch.stack(scores, dim=1)
        best_SC = scores_SC == scores_SC.amax(dim=1, keepdim=True)
        points += (best_SC.diagonal() / best_SC.sum(dim=1).clamp(min=1)).tolist()
    return math.fsum(points := ranks.gather(points)) / len(points)
