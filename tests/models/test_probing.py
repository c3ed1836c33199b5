import numpy as np
import pytest
from scipy import stats
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, LeaveOneGroupOut

from seqloom.models import probing
from seqloom.models.probing import STRENGTHS, Problem, features, probe_scores


def test_shared_fits_give_what_plain_nested_cross_validation_gives(monkeypatch):
    monkeypatch.setattr(probing, "FOLDS", 4)
    random, folds = np.random.default_rng(0), np.arange(120) % 4
    x = features([random.normal(size=(120, 30))], folds >= 0)
    y, hits = (x[:, :3].sum(axis=1) + random.normal(size=120) / 5 > 0.2).astype(int), 0
    for fold in range(4):
        search = GridSearchCV(LogisticRegression(), {"alpha": [1 / c for c in STRENGTHS]}, cv=LeaveOneGroupOut())
        search.fit(x[folds != fold], y[folds != fold], groups=folds[folds != fold])
        hits += (search.predict(x[folds == fold]) == y[folds == fold]).sum()
    assert probe_scores(x, Problem(y, False, False, np.full(120, "train"), folds))["accuracy"] == hits / 120 > 0.7


@pytest.mark.parametrize("scale", [1, 0.2, 100])
def test_scores_are_spread_over_the_levels_around_them(scale):
    scores = np.array([1, 1.25, 3.6, 5]) * scale
    levels, rows, numbers, weights = probing._spread(scores)
    np.testing.assert_allclose(np.bincount(rows, weights * levels[numbers]), scores)
    np.testing.assert_allclose(np.bincount(rows, weights), 1)
    assert len(levels) == (5 if scale == 1 else 6) and np.bincount(rows).max() == 2


def test_pairs_are_scored_by_their_product_and_difference():
    u, v = np.random.default_rng(0).normal(size=(2, 400, 4))
    cosines = (u * v).sum(axis=1) / np.linalg.norm(u, axis=1) / np.linalg.norm(v, axis=1)
    splits = np.repeat(["train", "valid", "test"], [250, 50, 100])
    problem = Problem(3 + 2 * cosines, True, True, splits, np.arange(400) % 10)
    assert probe_scores(features([u, v], splits == "train"), problem)["pearson"] > 0.98
    a, b = u[:, 0].round(), v[:, 0] + u[:, 0]
    expected = {"pearson": stats.pearsonr(a, b)[0], "spearman": stats.spearmanr(a, b)[0], "mse": np.mean((a - b) ** 2)}
    assert probing._metrics(a, b, problem) == pytest.approx(expected)
