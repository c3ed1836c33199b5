"""Checkpoint averaging: a running mean of the weights at the last few moments of a run."""

from collections.abc import Mapping

import torch
from torch import Tensor


class Average:
    def __init__(self, moments: range, taken: list[int], stored: Mapping[str, Tensor]) -> None:
        """`taken` is the checkpointed list of the moments that are in the mean. A fork's other moments start anew."""
        self.moments, self.taken = moments, taken
        if not all(moment in moments for moment in taken):
            taken.clear()
        self.mean = {name: tensor.clone() for name, tensor in stored.items()} if taken else {}

    @torch.no_grad()
    def add(self, moment: int, weights: Mapping[str, Tensor]) -> None:
        """A weight that never moves keeps its very bits."""
        self.taken.append(moment)
        for name, tensor in weights.items():
            now = tensor.to("cpu", copy=True)
            mixes = name in self.mean and now.is_floating_point()
            self.mean[name] = self.mean[name].lerp_(now, 1 / len(self.taken)) if mixes else now
