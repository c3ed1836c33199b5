"""Metrics as counts for each example, whose totals give the score. That is what lets a bootstrap resample them."""

import math
import statistics
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from .brackets import bracket_counts, well_formed

HIGHER_IS_BETTER = frozenset(
    {"bleu", "tokenized_bleu", "f1", "accuracy", "well_formed", "decoder_accuracy", "npmi", "diversity"}
    | {"active_units", "mutual_information"}
)

Counter = Callable[[str, Sequence[str]], Sequence[float]]
"""From an output and its references to its counts."""


def from_totals(metric: str, totals: Sequence[float]) -> float:
    """Counts are numerators and denominators in turn, and the score is the mean of the ratios that exist.

    BLEU has two lengths, then matches and n-grams by order.
    """
    if metric.endswith("bleu"):
        from sacrebleu.metrics.bleu import BLEU

        output, reference, *grams = map(int, totals)
        return BLEU.compute_bleu(grams[:4], grams[4:], output, reference, smooth_method="exp").score
    ratio = statistics.fmean([a / b for a, b in zip(totals[::2], totals[1::2], strict=True) if b] or [0])
    return perplexity(ratio) if metric.endswith("perplexity") else ratio


def f1_counts(chosen_N: np.ndarray, true_N: np.ndarray, classes: int) -> Any:
    """Sparse, for macro F1. A class has two columns: twice its hits, and how often it is chosen or true."""
    from scipy.sparse import coo_array

    values = np.concatenate([2.0 * (chosen_N == true_N), np.ones(2 * len(true_N))])
    places = np.tile(np.arange(len(true_N)), 3), np.concatenate([2 * true_N, 2 * true_N + 1, 2 * chosen_N + 1])
    return coo_array((values, places), shape=(len(true_N), 2 * classes))


def perplexity(token_nll: float) -> float:
    return math.exp(min(token_nll, 700))  # beyond this a float overflows


def counter(metric: str, language: str | None = None) -> Counter:
    """`bleu` is sacreBLEU's default: cased, 13a, on raw text. `tokenized_bleu` is lower-cased and split by Moses."""
    match metric:
        case "bleu":
            return _bleu("13a", str)
        case "tokenized_bleu":
            return _bleu("none", moses(language))
        case "accuracy":
            return lambda output, references: (output.split() in map(str.split, references), 1)
        case "f1":
            return lambda output, references: bracket_counts(output, references[0])
        case "well_formed":
            return lambda output, references: (well_formed(output, references[0]), 1)
    raise AssertionError(metric)


def _bleu(tokenize: str, prepare: Callable[[str], str]) -> Counter:
    from sacrebleu.metrics.bleu import BLEU

    bleu = BLEU(tokenize=tokenize, effective_order=True, force=True)  # the options only silence warnings

    def count(output: str, references: Sequence[str]) -> list[float]:
        found = bleu.sentence_score(prepare(output), list(map(prepare, references)))
        return [found.sys_len, found.ref_len, *found.counts, *found.totals]

    return count


@cache
def moses(language: str | None) -> Callable[[str], str]:
    from sacremoses import MosesPunctNormalizer, MosesTokenizer

    normalizer, tokenizer = MosesPunctNormalizer(language or "en"), MosesTokenizer(language or "en")
    return lambda text: " ".join(tokenizer.tokenize(normalizer.normalize(text.lower())))


def spread(values: Sequence[float]) -> dict[str, Any]:
    """`sd` is the sample standard deviation, which one value does not have."""
    sd = statistics.stdev(values) if len(values) > 1 else None
    return {"mean": statistics.fmean(values), "sd": sd, "values": list(values)}
