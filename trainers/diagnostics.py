"""Scores that are not a sum over a split's examples."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from ..models.batch import Batch
from ..models.coherence import LIST_LENGTHS, cooccurrences, diversity, npmi
from ..models.latent import Gaussian, active_units, mutual_information
from ..models.objectives.base import Objective
from ..models.objectives.nvdm import Nvdm
from ..models.objectives.sentence_vae import SentenceVae
from ..models.objectives.skip_thought import SkipThought
from ..models.objectives.ssvae import Ssvae
from ..models.settings.streams import INFERENCE_BATCH_TOKENS, BatchSettings
from ..shards.vocabulary import Vocabulary
from .collate import collate
from .ranking import ranking_accuracy
from .ranks import Ranks
from .stream import Stream, by_length

MOST_POSTERIORS = 8192
MOST_DECODED = 1000


def coherence(
    objective: Nvdm, vocabs: Mapping[str, Vocabulary], stream: Stream, ranks: Ranks
) -> tuple[dict[str, float], list[float]]:
    """The scores of the topics against the stream's rows, and each topic's NPMI."""
    _, ids_KW = objective.top_words(objective.topics(), max(LIST_LENGTHS))
    together_KWW = torch.zeros(*ids_KW.shape, ids_KW.shape[1], dtype=torch.float64, device=ids_KW.device)
    for examples in islice(stream.in_order(), ranks.rank, None, ranks.size):
        source = collate(stream, examples, vocabs, ranks.device).fields["source"]
        together_KWW += cooccurrences(ids_KW, objective.bags(source))
    ranks.sum_(together_KWW)
    npmi_K = npmi(together_KWW, stream.size)
    return {"npmi": float(npmi_K.mean()), "diversity": diversity(ids_KW)}, npmi_K.tolist()


def diagnose(objective: Objective, vocabs: Mapping[str, Vocabulary], stream: Stream, ranks: Ranks) -> dict[str, float]:
    def of_some(places: np.ndarray, most: int, work: Callable[[Batch], Mapping[str, Tensor]]) -> dict[str, Tensor]:
        """What `work` gives for each of a fixed random choice of rows, on every rank and in one order."""
        cut = Stream(replace(stream.spec, long_rows="cut"), stream.rows, stream.seed, stream.labels)
        chosen = by_length(cut.examples(np.random.default_rng(0).permutation(places)[:most]))
        batches, mine = enumerate(chosen.batches(BatchSettings(tokens=INFERENCE_BATCH_TOKENS))), []
        for number, examples in islice(batches, ranks.rank, None, ranks.size):
            found = work(collate(stream, examples, vocabs, ranks.device))
            mine.append((number, {name: values.cpu().numpy() for name, values in found.items()}))
        every = [found for _, found in sorted(ranks.gather(mine))]
        return {name: torch.from_numpy(np.concatenate([found[name] for found in every])) for name in every[0]}

    match objective:
        case SkipThought():
            return {"accuracy": ranking_accuracy(objective, vocabs, stream, ranks)}
        case SentenceVae():

            def encode(batch: Batch) -> dict[str, Tensor]:
                return objective.posterior(batch["source"])._asdict() | {"noise": objective.latent.noise(batch.rows_B)}

            *moments, noise_BZ = of_some(np.arange(stream.size), MOST_POSTERIORS, encode).values()
            information = mutual_information(posteriors := Gaussian(*moments), noise_BZ)
            return {"active_units": active_units(posteriors), "mutual_information": information}
        case Ssvae() if labels := stream.labels:
            known = np.flatnonzero(labels.classes_R[labels.rows_N] < objective.classes)
            return {name: float(x.mean()) for name, x in of_some(known, MOST_DECODED, objective.diagnose).items()}
    return {}
