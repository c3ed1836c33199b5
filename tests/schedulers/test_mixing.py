from collections import Counter
from fractions import Fraction
from itertools import islice, pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from seqloom.errors import ConfigError
from seqloom.schedulers.mixture import Mixture
from seqloom.schedulers.order import DRAWS_PER_CHUNK, exact_order
from seqloom.schedulers.policies import Fixed

ratios = st.floats(-4, 4).map(lambda exponent: float(f"{10**exponent:.3g}"))


def allocate(alphas, reference, budget, *, in_total=False, random_seed=None):
    drawn = {"policy": Fixed(order="random"), "seed": random_seed} if random_seed else {}
    return Mixture(alphas=alphas, reference=reference, budget=budget, in_total=in_total, **drawn)


def worst_drift(order, quotas):
    """The largest distance from a quota's share after any update, in integers scaled by the total."""
    total, number = sum(quotas.values()), {task: i for i, task in enumerate(quotas)}
    order = np.array([number[task] for task in order])
    steps = np.arange(1, len(order) + 1)
    return Fraction(
        max(int(abs(np.cumsum(order == number[t]) * total - steps * q).max()) for t, q in quotas.items()), total
    )


@given(st.integers(1, 100).flatmap(lambda k: st.lists(ratios, min_size=k - 1, max_size=k - 1)))
def test_drift_stays_under_one_update_for_ratios_over_eight_orders_of_magnitude(others):
    alphas = {"reference": 1.0} | {f"t{i}": alpha for i, alpha in enumerate(others)}
    mixture = allocate(alphas, "reference", 10_000)
    assert mixture.quotas == {task: round(10_000 * Fraction(str(alpha))) for task, alpha in alphas.items()}
    assert worst_drift(islice(mixture.order(), 5000), mixture.quotas) < 1


@given(st.lists(st.integers(1, 300), min_size=1, max_size=100))
def test_a_whole_run_meets_every_quota_within_tijdemans_bound(counts):
    quotas = {f"t{i}": count for i, count in enumerate(counts)}
    order = list(exact_order(quotas, dict.fromkeys(quotas, 0)))
    assert Counter(order) == quotas
    assert worst_drift(order, quotas) <= 1 - Fraction(1, max(2 * len(counts) - 2, 1))


def test_a_whole_run_with_the_extreme_ratios():
    mixture = allocate({"a": 1, "rare": 1e-4, "b": 0.37}, "a", 20_000)
    assert mixture.quotas == {"a": 20_000, "rare": 2, "b": 7400}
    assert worst_drift(mixture.order(), mixture.quotas) < 1
    mixture = allocate({"a": 1, "common": 1e4}, "a", 3)
    assert Counter(mixture.order()) == {"a": 3, "common": 30_000}


@given(st.lists(st.integers(1, 40), min_size=2, max_size=8))
def test_the_heaps_give_the_order_of_the_plain_rule(counts):
    total, d, done, plain = sum(counts), Fraction(1, 2 * len(counts) - 2), [0] * len(counts), []
    for step in range(1, total + 1):
        behind = [i for i, quota in enumerate(counts) if Fraction(step * quota, total) - done[i] >= d]
        chosen = min(behind, key=lambda i: (done[i] + 1 - d) / counts[i])
        done[chosen] += 1
        plain.append(str(chosen))
    quotas = {str(i): count for i, count in enumerate(counts)}
    assert list(exact_order(quotas, dict.fromkeys(quotas, 0))) == plain


@pytest.mark.parametrize("random_seed", [None, 3])
@pytest.mark.parametrize("stop", [1, 777, DRAWS_PER_CHUNK + 5])
def test_an_order_goes_on_from_its_counts(random_seed, stop):
    mixture = allocate({"a": 1, "b": 0.3, "c": 2}, "a", 21_000, random_seed=random_seed)
    order = list(mixture.order())
    assert list(mixture.order(Counter(order[:stop]))) == order[stop:]


def test_the_random_draw_stops_at_the_reference_budget_and_follows_the_ratios():
    first, again, other = (allocate({"a": 1, "b": 0.25}, "a", 8000, random_seed=seed) for seed in (1, 1, 2))
    order = list(first.order())
    assert Counter(order) == first.quotas
    assert (first.quotas["a"], order[-1]) == (8000, "a")
    assert abs(first.quotas["b"] - 2000) < 200
    assert ("b", "b") in pairwise(order)
    assert order == list(again.order()) != list(other.order())


@given(st.lists(st.floats(0.5, 5), min_size=1, max_size=10), st.integers(100, 5000), st.sampled_from([None, 1]))
def test_a_total_budget_is_met_exactly(values, total, random_seed):
    alphas = {f"t{i}": alpha for i, alpha in enumerate(values)}
    mixture = allocate(alphas, "t0", total * 10, in_total=True, random_seed=random_seed)
    assert mixture.total == total * 10
    if random_seed is None:
        assert all(abs(mixture.quotas[t] - 10 * total * alpha / sum(values)) < 1 for t, alpha in alphas.items())


def test_alpha_zero_leaves_a_task_out():
    assert allocate({"a": 2, "b": 0, "c": 1}, "a", 10).quotas == {"a": 10, "b": 0, "c": 5}


def test_an_alpha_that_earns_no_update_is_an_error():
    with pytest.raises(ConfigError, match=r"tasks\.b\.alpha is 0\.001, which earns no update"):
        _ = allocate({"a": 1, "b": 0.001}, "a", 100).quotas
