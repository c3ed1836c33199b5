"""Summing an update's gradients over ranks, while the backward pass is still making the later ones."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from .ranks import Ranks

BUCKET_BYTES = {"cpu": 2**21, "cuda": 2**24}


class Exchange:
    """Buckets are fixed and leave in a fixed order, so all ranks do the same whatever their slices hold."""

    def __init__(self, parameters: Sequence[Tensor], late: Collection[int], ranks: Ranks) -> None:
        """The backward pass meets the parameters roughly in reverse. `late` has the identities of the exceptions."""
        self.parameters, self.ranks = parameters, ranks
        self._buckets: list[list[Tensor]] = [[]]
        size = 0
        for parameter in sorted(reversed(parameters), key=lambda parameter: id(parameter) in late):
            self._buckets[-1].append(parameter)
            if ranks.size > 1 and (size := size + parameter.nbytes) >= BUCKET_BYTES[ranks.device.type]:
                self._buckets.append([])
                size = 0
        self._made: set[int] = set()
        self.sent: list[Callable[[], list[Tensor]]] = []

    @contextmanager
    def overlapping(self) -> Iterator[None]:
        """For the update's last backward pass."""
        early = [parameter for bucket in self._buckets[:-1] for parameter in bucket]
        hooks = [parameter.register_post_accumulate_grad_hook(self._note) for parameter in early]
        try:
            yield
        finally:
            for hook in hooks:
                hook.remove()

    def finish(self, *others: Tensor) -> list[Tensor]:
        """Take the gradients out of the parameters. Return their sums, and then those of the `others`."""
        while len(self.sent) < len(self._buckets) - 1:
            self._send()
        self._send(*others)
        sums = [tensor for wait in self.sent for tensor in wait()]
        places = {id(parameter): n for n, parameter in enumerate(p for bucket in self._buckets for p in bucket)}
        return [*(sums[places[id(parameter)]] for parameter in self.parameters), *sums[len(places) :]]

    def _note(self, parameter: Tensor) -> None:
        self._made.add(id(parameter))
        while len(self.sent) < len(self._buckets) - 1 and self._made.issuperset(map(id, self._buckets[len(self.sent)])):
            self._send()

    def _send(self, *others: Tensor) -> None:
        self.sent.append(self.ranks.summing([*map(_take_gradient, self._buckets[len(self.sent)]), *others]))


def _take_gradient(parameter: Tensor) -> Tensor:
    gradient, parameter.grad = parameter.grad, None
    return torch.zeros_like(parameter) if gradient is None else gradient
