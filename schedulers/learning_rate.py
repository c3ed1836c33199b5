"""The learning rate as a function of the reference task's progress."""

import math
from typing import Literal

Decay = Literal["linear", "cosine", "inverse_sqrt", "constant"]

DEFAULT_WARMUP_SHARE = 0.05
DEFAULT_WARMUP_MOST = 2000


def rate_factor(done: int, budget: int, *, decay: Decay, warmup: int | None) -> float:
    """The fraction of the peak rate after `done` of the reference task's `budget` updates.

    It is never zero: other tasks may still have an update to make once the reference task has made its last.
    """
    if warmup is None:
        warmup = min(round(budget * DEFAULT_WARMUP_SHARE), DEFAULT_WARMUP_MOST)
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
