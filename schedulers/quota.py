"""How many updates each task gets."""

import math
from collections.abc import Mapping
from fractions import Fraction

from ..errors import ConfigError


def exact_alphas(alphas: Mapping[str, float]) -> dict[str, Fraction]:
    """Each alpha as the decimal that the user wrote, so that 0.1 is one tenth."""
    return {task: Fraction(str(alpha)) for task, alpha in alphas.items()}


def shares(alphas: Mapping[str, float]) -> dict[str, Fraction]:
    exact = exact_alphas(alphas)
    total = sum(exact.values())
    return {task: alpha / total for task, alpha in exact.items()}


def reference_quotas(alphas: Mapping[str, float], reference: str, updates: int) -> dict[str, int]:
    """Task i gets round(N alpha_i / alpha_reference), a half going to the even number."""
    exact = exact_alphas(alphas)
    return require_updates({task: round(updates * alpha / exact[reference]) for task, alpha in exact.items()}, alphas)


def total_quotas(alphas: Mapping[str, float], total: int) -> dict[str, int]:
    """Quotas that sum to `total`, each within one of its share: the largest remainders are rounded up."""
    ideal = {task: share * total for task, share in shares(alphas).items()}
    quotas = {task: math.floor(updates) for task, updates in ideal.items()}
    for task in sorted(ideal, key=lambda task: quotas[task] - ideal[task])[: total - sum(quotas.values())]:
        quotas[task] += 1
    return require_updates(quotas, alphas)


def require_updates(quotas: dict[str, int], alphas: Mapping[str, float]) -> dict[str, int]:
    for task, quota in quotas.items():
        if alphas[task] > 0 and quota == 0:
            raise ConfigError(
                f"tasks.{task}.alpha is {alphas[task]:g}, which earns no update out of {sum(quotas.values()):,}. "
                "Raise that alpha or the budget, or set it to 0 to leave the task out."
            )
    return quotas
