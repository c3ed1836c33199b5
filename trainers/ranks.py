"""Exchange between the workers of a run. With one worker it costs nothing."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed

T = TypeVar("T")


@dataclass
class Ranks:
    device: torch.device
    rank: int = 0
    size: int = 1

    def sum_(self, tensor: Tensor) -> None:
        if self.size > 1:
            distributed.all_reduce(sent := tensor.to(self.device))  # NCCL takes no tensor that is on the CPU
            if sent is not tensor:
                tensor.copy_(sent)

    def summed(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """Each tensor's sum over ranks, in one exchange."""
        if self.size == 1:
            return list(tensors)
        flat = torch.cat([tensor.reshape(-1) for tensor in tensors])
        self.sum_(flat)
        pieces = flat.split([tensor.numel() for tensor in tensors])
        return [piece.view(tensor.shape) for piece, tensor in zip(pieces, tensors, strict=True)]

    def gather(self, mine: list[T]) -> list[T]:
        """Every rank's items, on every rank."""
        if self.size == 1:
            return mine
        each: list[Any] = [None] * self.size
        distributed.all_gather_object(each, mine)
        return [item for items in each for item in items]
