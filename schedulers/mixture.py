"""The one allocator. It turns a policy's alphas into whole quotas window by window, and carries the remainders."""

import copy
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from itertools import islice
from typing import Any

from ..errors import ConfigError, suggest
from .order import drawn_counts, exact_order, random_order
from .policies import Fixed, Policy, Situation
from .quota import Alphas, due, require_updates, shares, whole

MOST_WINDOWS = 10_000


@dataclass
class Window:
    """A stretch of updates with the same alphas. With the tasks' counts, it is all the state that mixing has."""

    in_total: bool
    end: int = 0
    shares: dict[str, float] = field(default_factory=dict)
    begun: dict[str, int] = field(default_factory=dict)
    """Each task's updates before the window."""
    goals: dict[str, int] = field(default_factory=dict)
    """And by its end."""
    owed: dict[str, float] = field(default_factory=dict)
    """What `goals` would be if updates could be divided."""
    loss_sums: dict[str, float] = field(default_factory=dict)
    memory: dict[str, Any] = field(default_factory=dict)

    def requested(self, update: int) -> dict[str, float]:
        """The share of the run's first `update` updates that the alphas have asked for each task."""
        left = sum(self.owed.values()) - update
        return {task: max(0.0, owed - self.shares[task] * left) / update for task, owed in self.owed.items()}


@dataclass(frozen=True, kw_only=True)
class Mixture:
    """The tasks that train, and the budget: of the reference task's updates, or if `in_total` of all."""

    alphas: Mapping[str, float]
    reference: str
    budget: int
    in_total: bool = False
    policy: Policy = field(default_factory=Fixed)
    epoch_updates: Mapping[str, int] = field(default_factory=dict)
    seed: int = 0

    @cached_property
    def last_window(self) -> Window:
        """As far as it can be foreseen without losses."""
        window = Window(self.in_total)
        for _ in range(MOST_WINDOWS):
            if (window := self.window_after(window)).end == self.budget:
                if self.policy.foreseeable:
                    require_updates(window.goals, self.alphas)
                return window
        raise ConfigError(f"mix.window cuts the run into more than {MOST_WINDOWS:,} windows. Raise it.")

    @property
    def quotas(self) -> dict[str, int]:
        return self.last_window.goals

    @property
    def total(self) -> int:
        return sum(self.quotas.values())

    @cached_property
    def pace(self) -> tuple[str | None, int]:
        """The task whose updates schedules count, or None for all; and how many the run has.

        Under a total budget, changing alphas may leave the reference task idle, and its count unknown.
        """
        if self.policy.constant:
            return self.reference, self.quotas[self.reference]
        return None if self.in_total else self.reference, self.budget

    def finished(self, counts: Mapping[str, int], window: Window | None) -> bool:
        window = self.last_window if self.policy.constant else window
        return window is not None and window.end >= self.budget and counts == window.goals

    def order(self, done: Mapping[str, int] | None = None) -> Iterator[str]:
        """The task of each remaining update, with no losses to go by."""
        return iter(Mixer(self, done or {}, None))

    def window_after(self, last: Window) -> Window:
        done = {task: last.goals.get(task, 0) for task in self.alphas}
        made = {task: count - last.begun.get(task, 0) for task, count in done.items()}
        now = Situation(
            alphas=self.alphas,
            epoch_updates=self.epoch_updates,
            reference=self.reference,
            in_total=self.in_total,
            budget=self.budget,
            start=last.end,
            updates=made,
            losses={task: total / made[task] for task, total in last.loss_sums.items()},
            memory=copy.deepcopy(last.memory),
        )
        now = replace(now, end=min(self.policy.window_end(now), self.budget))
        alphas, updates = self._checked(self.policy.alphas(now), now), now.end - now.start
        counted = None if self.in_total else self.reference
        owed = {task: Fraction(last.owed.get(task, 0)) + x for task, x in due(alphas, counted, updates).items()}
        if self.policy.order == "random":
            quotas = drawn_counts(alphas, self.seed, counted, updates)
        else:  # a task whose alpha is 0 keeps its remainder until it returns
            quotas = whole({t: owed[t] - done[t] for t in alphas if alphas[t]}, updates if self.in_total else None)
        return Window(
            self.in_total,
            end=now.end,
            shares={task: float(share) for task, share in shares(alphas).items()},
            begun=done,
            goals={task: count + quotas.get(task, 0) for task, count in done.items()},
            owed={task: float(ideal) for task, ideal in owed.items()},
            memory=now.memory,
        )

    def _checked(self, given: Alphas, now: Situation) -> Alphas:
        alphas, origin = {**self.alphas, **given}, f"mix.policy: from update {now.start:,}, {self.policy.policy} gives"
        for task, alpha in given.items():
            if task not in self.alphas:
                raise ConfigError(f"{origin} an alpha to {task!r}, which does not train. {suggest(task, self.alphas)}")
            if not 0 <= alpha < math.inf:
                raise ConfigError(f"{origin} {task!r} the alpha {alpha}. It must be finite, and 0 or more.")
        if not any(alphas.values()):
            raise ConfigError(f"{origin} every task the alpha 0. Leave one above it.")
        if not self.in_total and not alphas[self.reference]:
            raise ConfigError(
                f"{origin} the alpha 0 to {self.reference!r}, whose updates the budget counts. Use "
                "train.total_updates, or name another task in train.reference."
            )
        return alphas


class Mixer:
    """Iterating gives the task of each remaining update. Every rank has one, and tells it the same losses."""

    def __init__(self, mixture: Mixture, counts: Mapping[str, int], window: Window | None) -> None:
        self.mixture, self._counts = mixture, counts
        if mixture.policy.constant:  # so a fork with another budget or other alphas gets its own quotas
            window = replace(mixture.last_window, loss_sums={})
        self.window = window or mixture.window_after(Window(mixture.in_total))
        self.at_last_update = False

    def __iter__(self) -> Iterator[str]:
        mixture, counts = self.mixture, self._counts
        while True:
            window = self.window
            quotas = {task: goal - window.begun[task] for task, goal in window.goals.items()}
            done = {task: counts.get(task, 0) - begun for task, begun in window.begun.items()}
            left, final = sum(quotas.values()) - sum(done.values()), window.end >= mixture.budget
            if mixture.policy.order == "random":
                order = islice(random_order(window.shares, mixture.seed, sum(done.values())), left)
            else:
                order = exact_order({task: quota for task, quota in quotas.items() if quota}, done)
            for number, task in enumerate(order, 1):
                self.at_last_update = final and number == left
                yield task
            if final:
                return
            self.window, counts = mixture.window_after(window), window.goals

    def report(self, task: str, loss: float) -> None:
        self.window.loss_sums[task] = self.window.loss_sums.get(task, 0) + loss

    def expected(self) -> dict[str, int]:
        """Each task's updates at the end of the run, if the present alphas were to hold."""
        mixture, window = self.mixture, self.window
        if mixture.policy.foreseeable:
            return mixture.quotas
        rest = due(window.shares, None if mixture.in_total else mixture.reference, mixture.budget - window.end)
        return {task: goal + round(rest[task]) for task, goal in window.goals.items()}
