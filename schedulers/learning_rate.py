"""The learning rate as a function of the reference task's progress."""

import math
from typing import Literal

Decay = Literal["linear", "cosine", "inverse_sqrt", "constant", "halving"]

DEFAULT_WARMUP_SHARE = 0.05
DEFAULT_WARMUP_MOST = 2000
# Luong et al.'s translation runs: of 12 epochs, the rate halves after the 8th and after each further one.
DEFAULT_HALVE_AFTER_SHARE, DEFAULT_HALVE_EVERY_SHARE = 8 / 12, 1 / 12


def rate_factor(
    done: int,
    budget: int,
    *,
    decay: Decay,
    warmup: int | None,
    halve_after: float | None = None,
    halve_every: float | None = None,
) -> float:
    """The fraction of the peak rate after `done` of the reference task's `budget` updates. All are in updates.

    It is never zero: other tasks may still have an update to make once the reference task has made its last.
    """
    if warmup is None:
        warmup = 0 if decay == "halving" else min(round(budget * DEFAULT_WARMUP_SHARE), DEFAULT_WARMUP_MOST)
    done = min(done, budget - 1)
    if done < warmup:
        return (done + 1) / warmup
    left = (budget - done) / (budget - warmup)
    match decay:
        case "linear":
            return left
        case "cosine":
            return math.sin(left * math.pi / 2) ** 2
        case "inverse_sqrt":
            return math.sqrt(max(warmup, 1) / (done + 1))
        case "constant":
            return 1.0
        case "halving":
            since = done - (budget * DEFAULT_HALVE_AFTER_SHARE if halve_after is None else halve_after)
            periods = round(since / (halve_every or budget * DEFAULT_HALVE_EVERY_SHARE), 9)
            return 0.5 ** max(0, math.floor(periods) + 1)
