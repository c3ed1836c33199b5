"""Which task makes each update. An order has no state but the counts so far, so it can start anywhere."""

import heapq
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import count, islice
from typing import Literal

import numpy as np

from ..settings import Settings, derive_seed
from .quota import reference_quotas, require_updates, shares, total_quotas

DRAWS_PER_CHUNK = 2**16


class MixSettings(Settings):
    order: Literal["exact", "random"] = "exact"


@dataclass(frozen=True, kw_only=True)
class Mixture:
    """The tasks with a positive alpha, and the updates that each will have made when the run ends."""

    alphas: dict[str, float]
    reference: str
    quotas: dict[str, int]
    random_seed: int | None
    """None for the exact order."""

    @classmethod
    def allocate(
        cls,
        alphas: Mapping[str, float],
        reference: str,
        updates: int,
        *,
        counted: Literal["reference", "total"] = "reference",
        random_seed: int | None = None,
    ) -> "Mixture":
        alphas = {task: alpha for task, alpha in alphas.items() if alpha > 0}
        in_total = counted == "total"
        quotas = total_quotas(alphas, updates) if in_total else reference_quotas(alphas, reference, updates)
        if random_seed is not None:
            quotas = require_updates(
                _drawn_counts(alphas, random_seed, None if in_total else reference, updates), alphas
            )
        return cls(alphas=alphas, reference=reference, quotas=quotas, random_seed=random_seed)

    @property
    def total(self) -> int:
        return sum(self.quotas.values())

    def order(self, done: Mapping[str, int] | None = None) -> Iterator[str]:
        """The task of each remaining update."""
        done = done or dict.fromkeys(self.quotas, 0)
        if self.random_seed is None:
            return exact_order(self.quotas, done)
        return islice(random_order(self.alphas, self.random_seed, sum(done.values())), self.total - sum(done.values()))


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


def random_order(alphas: Mapping[str, float], seed: int, start: int) -> Iterator[str]:
    """Luong et al.'s rule: every update draws task i with probability alpha_i / sum(alpha)."""
    names = list(alphas)
    first, skip = divmod(start, DRAWS_PER_CHUNK)
    for chunk in count(first):
        yield from (names[i] for i in _draws(alphas, seed, chunk)[skip if chunk == first else 0 :])


def _draws(alphas: Mapping[str, float], seed: int, chunk: int) -> np.ndarray:
    edges = np.cumsum([float(share) for share in shares(alphas).values()])[:-1]
    uniform = np.random.default_rng(derive_seed(seed, "mix", chunk)).random(DRAWS_PER_CHUNK)
    return np.searchsorted(edges, uniform, side="right")


def _drawn_counts(alphas: Mapping[str, float], seed: int, counted: str | None, updates: int) -> dict[str, int]:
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
