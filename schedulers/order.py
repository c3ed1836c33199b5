"""Which task makes each update. An order has no state but the counts so far, so it can start anywhere."""

import heapq
import math
from collections.abc import Iterator, Mapping
from itertools import count

import numpy as np

from ..settings import derive_seed
from .quota import Alphas, shares

DRAWS_PER_CHUNK = 2**16


def exact_order(quotas: Mapping[str, int], done: Mapping[str, int]) -> Iterator[str]:
    """Tijdeman's rule (1980), which keeps every task less than one update from its share at all times.

    With k tasks and d = 1/(2k-2): among the tasks at least d behind, take the one that would first fall 1-d behind.
    Both moments are known in advance, so two heaps of integers do the work in O(log k) an update.
    """
    names, limits = list(quotas), list(quotas.values())
    counts = [done[name] for name in names]
    total, m = sum(limits), max(2 * len(names) - 2, 1)
    common = math.lcm(*limits)
    periods = [common // limit for limit in limits]

    def release(i: int) -> tuple[int, int]:
        return -(-(m * counts[i] + 1) * total // (m * limits[i])), i

    waiting = sorted(release(i) for i in range(len(names)))
    ready: list[tuple[int, int]] = []
    for update in range(sum(counts) + 1, total + 1):
        while waiting and waiting[0][0] <= update:
            _, i = heapq.heappop(waiting)
            heapq.heappush(ready, ((m * counts[i] + m - 1) * periods[i], i))
        _, i = heapq.heappop(ready)
        counts[i] += 1
        heapq.heappush(waiting, release(i))
        yield names[i]


def random_order(alphas: Alphas, seed: int, start: int) -> Iterator[str]:
    """Luong et al.'s rule: every update draws task i with probability alpha_i / sum(alpha)."""
    names = list(alphas)
    first, skip = divmod(start, DRAWS_PER_CHUNK)
    for chunk in count(first):
        yield from (names[i] for i in _draws(alphas, seed, chunk)[skip if chunk == first else 0 :])


def _draws(alphas: Alphas, seed: int, chunk: int) -> np.ndarray:
    edges = np.cumsum([float(share) for share in shares(alphas).values()])[:-1]
    uniform = np.random.default_rng(derive_seed(seed, "mix", chunk)).random(DRAWS_PER_CHUNK)
    return np.searchsorted(edges, uniform, side="right")


def drawn_counts(alphas: Alphas, seed: int, counted: str | None, updates: int) -> dict[str, int]:
    """Each task's draws up to the one that gives task `counted` (or all tasks together) its `updates`."""
    counts = np.zeros(len(alphas), np.int64)
    chunks = count()
    while updates:
        draws = _draws(alphas, seed, next(chunks))
        hits = np.arange(len(draws)) if counted is None else np.flatnonzero(draws == list(alphas).index(counted))
        if len(hits) >= updates:
            draws = draws[: hits[updates - 1] + 1]
        counts += np.bincount(draws, minlength=len(alphas))
        updates -= min(updates, len(hits))
    return dict(zip(alphas, counts.tolist(), strict=True))
