"""The weight of the KL term as a function of the run's progress."""

import math

SIGMOID_STEEPNESS = 6


def kl_weight(progress: float, *, shape: str, wait: float, ramp: float, cycles: int) -> float:
    """0 for the share `wait` of a cycle, rising to 1 over the share `ramp`, and then 1. Only `cyclical` has several."""
    if shape == "none":
        return 1.0
    if shape == "cyclical" and progress < 1:
        progress = progress * cycles % 1
    risen = min(max((progress - wait) / ramp, 0.0), 1.0)
    if shape != "sigmoid":
        return risen
    # A logistic curve, stretched so that it begins at exactly 0 and ends at exactly 1.
    return (1 + math.tanh(SIGMOID_STEEPNESS * (risen - 0.5)) / math.tanh(SIGMOID_STEEPNESS / 2)) / 2
