"""How many updates each task gets."""

import math
from collections.abc import Mapping
from fractions import Fraction

from ..errors import ConfigError

Alphas = Mapping[str, float | Fraction]


def exact_alphas(alphas: Alphas) -> dict[str, Fraction]:
    """Each alpha as the decimal that the user wrote, so that 0.1 is one tenth."""
    return {task: Fraction(str(alpha)) for task, alpha in alphas.items()}


def shares(alphas: Alphas) -> dict[str, Fraction]:
    return due(alphas, None, 1)


def due(alphas: Alphas, counted: str | None, updates: int) -> dict[str, Fraction]:
    """Each task's ideal updates while the task `counted`, or for None all together, make `updates`."""
    exact = exact_alphas(alphas)
    unit = Fraction(updates) / (sum(exact.values()) if counted is None else exact[counted])
    return {task: alpha * unit for task, alpha in exact.items()}


def whole(ideal: Mapping[str, Fraction], total: int | None) -> dict[str, int]:
    """Each rounded, a half going to the even number; or, to sum to `total`, the largest remainders rounded up."""
    quotas = {task: max(0, round(x) if total is None else math.floor(x)) for task, x in ideal.items()}
    while total is not None and (short := total - sum(quotas.values())):
        sign = 1 if short > 0 else -1  # carried remainders can make even the floors too many
        able = [task for task in ideal if quotas[task] + sign >= 0]
        for task in sorted(able, key=lambda task: sign * (quotas[task] - ideal[task]))[: abs(short)]:
            quotas[task] += sign
    return quotas


def require_updates(quotas: dict[str, int], alphas: Mapping[str, float]) -> None:
    for task, quota in quotas.items():
        if alphas[task] > 0 and quota == 0:
            raise ConfigError(
                f"tasks.{task}.alpha is {alphas[task]:g}, which earns no update out of {sum(quotas.values()):,}. "
                "Raise that alpha or the budget, or set it to 0 to leave the task out."
            )
