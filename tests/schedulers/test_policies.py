import copy
from collections import Counter
from itertools import islice

import pytest
from hypothesis import given
from hypothesis import strategies as st

from seqloom.errors import ConfigError
from seqloom.schedulers.mixture import Mixer, Mixture
from seqloom.schedulers.policies import POLICIES, Policy

SIZES = {"a": 1600, "b": 100, "c": 400}


def mixture(policy, budget, *, in_total=True, **alphas):
    policy = POLICIES.validate(policy)
    alphas = dict.fromkeys(SIZES, 1) | alphas
    return Mixture(alphas=alphas, reference="a", budget=budget, in_total=in_total, policy=policy, epoch_updates=SIZES)


def test_temperature_runs_from_equal_epochs_to_equal_updates():
    def quotas(temperature, **alphas):
        return list(mixture({"policy": "temperature", "temperature": temperature}, 2100, **alphas).quotas.values())

    assert (quotas(1), quotas(2), quotas(1e6)) == ([1600, 100, 400], [1200, 300, 600], [700] * 3)
    assert quotas(2, b=2, c=0.5) == [1200, 600, 300]


def test_unimax_spreads_the_budget_evenly_within_the_epoch_limit():
    def quotas(budget, **options):
        return list(mixture({"policy": "unimax", "max_epochs": 2}, budget, **options).quotas.values())

    assert (quotas(300), quotas(1400), quotas(3000)) == ([100] * 3, [600, 200, 600], [2000, 200, 800])
    assert quotas(500, in_total=False) == [500, 200, 500]
    with pytest.raises(ConfigError, match="allows 4,200 of the budget's 5,000"):
        quotas(5000)


def test_a_late_start_a_ramp_and_a_stop():
    stages = [
        {"update": 200, "alphas": {"b": 0.5}},
        {"at": 0.6, "alphas": {"b": 1.5, "c": 0}, "ramp": True},
        {"at": 0.9, "alphas": {"b": 0}},
    ]
    made = mixture({"policy": "stages", "stages": stages}, 1000, in_total=False, b=0)
    assert made.quotas == {"a": 1000, "b": 400 + 450, "c": 200 + 200}
    counts, when = Counter(), {task: [] for task in SIZES}
    for task in made.order():
        counts[task] += 1
        when[task].append(counts["a"])
    assert counts == made.quotas
    assert 200 <= min(when["b"]) <= 202
    assert (max(when["b"]), max(when["c"])) <= (900, 600)
    assert sum(200 <= moment < 400 for moment in when["b"]) == pytest.approx(150, abs=1)


class Listed(Policy):
    rows: list[list[int]]

    def alphas(self, now):
        return dict(zip(now.alphas, self.rows[now.start // self.window], strict=True))


@given(st.lists(st.lists(st.integers(1, 99), min_size=5, max_size=5), min_size=30, max_size=40), st.booleans())
def test_remainders_are_carried_however_short_the_windows(rows, in_total):
    tasks = dict.fromkeys("abcde", 0.0)
    policy = Listed(rows=rows, window=3)
    made = Mixture(alphas=tasks, reference="a", budget=3 * len(rows), in_total=in_total, policy=policy)
    ideal = {t: sum(3 * row[i] / (sum(row) if in_total else row[0]) for row in rows) for i, t in enumerate(tasks)}
    counts = Counter(made.order())
    assert (counts.total() if in_total else counts["a"]) == made.budget
    assert max(abs(counts[task] - ideal[task]) for task in tasks) <= (1.1 if in_total else 0.5 + 1e-9)


def follow(mixer, counts, losses, updates=None):
    order = []
    for task in islice(mixer, updates):
        counts[task] += 1
        mixer.report(task, losses[task](counts[task]))
        order.append(task)
    return order


LOSSES = {"a": lambda n: 0.01 * 0.999**n, "b": lambda n: 1000 * 0.99975**n, "c": lambda n: 5 + n / 1000}
ADAPTIVE = {"policy": "adaptive", "floor": 0.1, "window": 100}


def test_the_adaptive_policy_follows_relative_progress_and_keeps_its_floor():
    mixer = Mixer(mixture(ADAPTIVE, 5000), {}, None)
    order = follow(mixer, Counter(), LOSSES)
    assert (len(order), mixer.at_last_update) == (5000, True)
    assert all(min(Counter(order[n : n + 100])[task] for task in SIZES) >= 9 for n in range(0, 5000, 100))
    assert list(mixer.window.shares.values()) == pytest.approx([0.1 + 0.7 * 0.8, 0.1 + 0.7 * 0.2, 0.1], abs=0.02)


@pytest.mark.parametrize("stop", [1, 300, 350])
@pytest.mark.parametrize("in_total", [True, False])
def test_the_window_and_the_counts_are_all_the_state(stop, in_total):
    made, counts = mixture(ADAPTIVE, 900, in_total=in_total), Counter()
    order = follow(stopped := Mixer(made, {}, None), counts, LOSSES, stop)
    assert not made.finished(counts, stopped.window)
    order += follow(resumed := Mixer(made, dict(counts), copy.deepcopy(stopped.window)), counts, LOSSES)
    assert order == follow(Mixer(made, {}, None), Counter(), LOSSES)
    assert made.finished(counts, resumed.window)


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ({"policy": "adaptive", "floor": 0.4}, "3 tasks cannot all have"),
        ({"policy": "adaptive", "window": 1}, "more than 10,000 windows"),
        ({"policy": "stages", "stages": [{"at": 0.5, "alphas": {"a": 0}}]}, "from update 10,000.*train.total_updates"),
        ({"policy": "stages", "stages": [{"at": 1, "alphas": {}}, {"update": 5, "alphas": {}}]}, "Put them in order"),
    ],
)
def test_a_policy_that_cannot_be_followed_is_refused_beforehand(policy, message):
    with pytest.raises(ConfigError, match=message):
        _ = mixture(policy, 20_000, in_total=False).quotas
