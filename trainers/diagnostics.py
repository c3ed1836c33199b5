"""Scores that are not a sum over a split's examples."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice

import numpy as np
import torch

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
    def some(places: np.ndarray, most: int) -> Iterator[tuple[int, Batch]]:
        """This rank's batches of a fixed random choice of rows, numbered."""
        cut = Stream(replace(stream.spec, long_rows="cut"), stream.rows, stream.seed, stream.labels)
        chosen = by_length(cut.examples(np.random.default_rng(0).permutation(places)[:most]))
        batches = enumerate(chosen.batches(BatchSettings(tokens=INFERENCE_BATCH_TOKENS)))
        for number, examples in islice(batches, ranks.rank, None, ranks.size):
            yield number, collate(stream, examples, vocabs, ranks.device)

    match objective:
        case SkipThought():
            return {"accuracy": ranking_accuracy(objective, vocabs, stream, ranks)}
        case SentenceVae():
            found = [
                (
                    number,
                    torch.stack([*objective.posterior(b["source"]), objective.latent.noise(b.rows_B)]).cpu().numpy(),
                )
                for number, b in some(np.arange(stream.size), MOST_POSTERIORS)
            ]
            *moments, noise_BZ = torch.from_numpy(np.concatenate([x for _, x in sorted(ranks.gather(found))], axis=1))
            information = mutual_information(posteriors := Gaussian(*moments), noise_BZ)
            return {"active_units": active_units(posteriors), "mutual_information": information}
        case Ssvae() if labels := stream.labels:
            known = np.flatnonzero(labels.classes_R[labels.rows_N] < objective.classes)
            lines = [
                (number, {name: values.tolist() for name, values in objective.diagnose(batch).items()})
                for number, batch in some(known, MOST_DECODED)
            ]
            lines = [line for _, line in sorted(ranks.gather(lines))]
            return {name: float(np.concatenate([line[name] for line in lines]).mean()) for name in lines[0]}
    return {}
