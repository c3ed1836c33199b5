"""Scores of whole splits."""

import math
from collections.abc import Sequence

HIGHER_IS_BETTER = frozenset({"bleu", "accuracy"})


def perplexity(token_nll: float) -> float:
    return math.exp(min(token_nll, 700))  # beyond this a float overflows


def bleu(outputs: Sequence[str], references: Sequence[str]) -> float:
    """Corpus sacreBLEU with its defaults: cased, 13a tokenisation, on raw text."""
    from sacrebleu.metrics.bleu import BLEU

    return BLEU(force=True).corpus_score(outputs, [references]).score  # force only silences a warning


def exact_match(outputs: Sequence[str], references: Sequence[str]) -> float:
    pairs = zip(outputs, references, strict=True)
    return sum(output.split() == reference.split() for output, reference in pairs) / len(references)
