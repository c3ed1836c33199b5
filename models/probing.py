"""What a linear model makes of frozen features, by the protocol of Kiros et al. (2015).

It is L2-regularised logistic regression. Nothing that scores it has a say in the choice of its penalty.
"""

import warnings
from collections.abc import Sequence
from itertools import combinations
from typing import Any, NamedTuple, cast

import numpy as np
from scipy import sparse, stats
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import normalize

FOLDS = 10
STRENGTHS = (0.5, 4.0, 32.0, 256.0)
"""The inverse of the penalty, for features whose mean squared length is 1."""
MOST_ROWS_FOR_EVERY_FOLD = 12_000
"""With more training rows, one fold is enough to choose the penalty."""
MOST_NGRAMS, MOST_LEVELS = 200_000, 11

Features = Any
"""A dense or sparse matrix with a row for each example."""


class Problem(NamedTuple):
    targets_N: np.ndarray
    """Numbers of classes, or scores."""
    scored: bool
    paired: bool
    splits_N: np.ndarray
    """`train`, `valid` or `test`."""
    folds_N: np.ndarray


def tfidf(columns: Sequence[Sequence[str]], training_N: np.ndarray) -> list[Features]:
    """Of words, marks and pairs of them."""
    counter = TfidfVectorizer(
        token_pattern=r"\w+|[^\w\s]", ngram_range=(1, 2), sublinear_tf=True, max_features=MOST_NGRAMS
    ).fit(texts[row] for texts in columns for row in np.flatnonzero(training_N).tolist())
    return [counter.transform(texts) for texts in columns]


def features(vectors: Sequence[Features], training_N: np.ndarray) -> Features:
    """Vectors at unit length. A pair u, v gives u * v and |u - v|."""
    u, *other = cast(list[Features], [normalize(x) for x in vectors])
    if sparse.issparse(u):
        return sparse.hstack([u.multiply(other[0]), abs(u - other[0])], format="csr") if other else u
    x_ND = np.hstack([u * other[0], abs(u - other[0])]) if other else u
    x_ND = x_ND - x_ND[training_N].mean(axis=0)
    return x_ND / max(float(np.sqrt(np.square(x_ND[training_N]).sum(axis=1).mean())), 1e-12)


def probe_scores(x_ND: Features, problem: Problem) -> dict[str, float]:
    """On the test rows; or if there are none, on every row by nested cross-validation."""
    training_N, valid_N, test_N = (problem.splits_N == split for split in ("train", "valid", "test"))
    folds, in_fold = range(FOLDS), [training_N & (problem.folds_N == fold) for fold in range(FOLDS)]
    few = training_N.sum() <= MOST_ROWS_FOR_EVERY_FOLD
    if test_N.any():
        held = [valid_N] if valid_N.any() else in_fold if few else in_fold[:1]
        losses_C = sum(_errors(x_ND, problem, training_N & ~held_N, [held_N])[0] for held_N in held)
        [predicted_N] = _predictions(x_ND, problem, training_N, test_N, [STRENGTHS[np.argmin(losses_C)]])
        return _metrics(predicted_N, problem.targets_N[test_N], problem)

    # The model that leaves out two folds serves twice: each of them validates it for the other.
    losses_FC, predicted_N = np.zeros((FOLDS, len(STRENGTHS))), np.zeros_like(problem.targets_N)
    for a, b in combinations(folds, 2) if few else zip(folds[::2], folds[1::2], strict=True):
        losses_FC[[b, a]] += _errors(x_ND, problem, training_N & ~in_fold[a] & ~in_fold[b], [in_fold[a], in_fold[b]])
    for fold_N, losses_C in zip(in_fold, losses_FC, strict=True):
        [predicted_N[fold_N]] = _predictions(
            x_ND, problem, training_N & ~fold_N, fold_N, [STRENGTHS[losses_C.argmin()]]
        )
    return _metrics(predicted_N[training_N], problem.targets_N[training_N], problem)


def _errors(x_ND: Features, problem: Problem, training_N: np.ndarray, held: Sequence[np.ndarray]) -> np.ndarray:
    """For each held-out set and strength: the number of misses, or the sum of squared errors."""
    asked_N = np.any(held, axis=0)
    differences_CN = np.array(_predictions(x_ND, problem, training_N, asked_N, STRENGTHS)) - problem.targets_N[asked_N]
    errors_CN = np.square(differences_CN) if problem.scored else differences_CN != 0
    return np.array([errors_CN[:, held_N[asked_N]].sum(axis=1) for held_N in held])


def _predictions(
    x_ND: Features, problem: Problem, training_N: np.ndarray, asked_N: np.ndarray, strengths: Sequence[float]
) -> list[np.ndarray]:
    seen_ND, asked_ND, seen_N, found = x_ND[training_N], x_ND[asked_N], problem.targets_N[training_N], []
    if np.ptp(seen_N) == 0:
        return [np.full(asked_N.sum(), seen_N[0])] * len(strengths)
    model: Any = LogisticRegression(warm_start=True, max_iter=300)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        for strength in strengths:
            if problem.scored:
                levels_L, rows_M, numbers_M, weights_M = _spread(seen_N)
                model.set_params(alpha=1 / strength).fit(seen_ND[rows_M], numbers_M, weights_M)
                found.append(model.predict_proba(asked_ND) @ levels_L[model.classes_])
            elif sparse.issparse(x_ND):  # where Newton's method is many times faster
                binary = LogisticRegression(alpha=1 / strength, solver="newton-cg")
                found.append(OneVsRestClassifier(binary).fit(seen_ND, seen_N).predict(asked_ND))
            else:
                found.append(model.set_params(alpha=1 / strength).fit(seen_ND, seen_N).predict(asked_ND))
    return found


def _spread(scores_N: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Each score as weights on the two levels around it, with the score as their mean (Tai et al. 2015).

    The levels are the whole numbers, if there are three to MOST_LEVELS of them; else six even ones.
    """
    levels_L = np.arange(np.floor(scores_N.min()), min(np.ceil(scores_N.max()), scores_N.min() + MOST_LEVELS + 1) + 1)
    if not 3 <= len(levels_L) <= MOST_LEVELS:
        levels_L = np.linspace(scores_N.min(), scores_N.max(), 6)
    weights_NL = 1 - abs(scores_N[:, None] - levels_L) / (levels_L[1] - levels_L[0])
    rows_M, numbers_M = np.nonzero(weights_NL > 1e-9)
    return levels_L, rows_M, numbers_M, weights_NL[rows_M, numbers_M]


def _metrics(predicted_N: np.ndarray, true_N: np.ndarray, problem: Problem) -> dict[str, float]:
    if problem.scored:
        varied = np.ptp(predicted_N) > 0 and np.ptp(true_N) > 0
        pairs = {"pearson": (predicted_N, true_N), "spearman": tuple(map(stats.rankdata, (predicted_N, true_N)))}
        correlations = {name: float(np.corrcoef(*pair)[0, 1]) if varied else 0.0 for name, pair in pairs.items()}
        return correlations | {"mse": float(np.square(predicted_N - true_N).mean())}
    average = "binary" if problem.paired and problem.targets_N.max() == 1 else "macro"
    f1 = f1_score(true_N, predicted_N, average=average, zero_division=0.0)  # pyright: ignore[reportArgumentType]
    return {"accuracy": float(np.mean(predicted_N == true_N)), "f1": float(f1)}
