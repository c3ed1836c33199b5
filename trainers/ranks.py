"""Exchange between the workers of a run. With one worker it costs nothing."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, distributed


class PeerLost(Exception):
    """Another worker cannot be reached."""


@contextmanager
def talking() -> Iterator[None]:
    """gloo reports a broken connection as a plain RuntimeError."""
    try:
        yield
    except RuntimeError as error:
        raise PeerLost(str(error)) from None


@dataclass
class Ranks:
    device: torch.device
    rank: int = 0
    size: int = 1

    def sum_(self, tensor: Tensor) -> None:
        if self.size > 1:
            sent = tensor.to(self.device)  # NCCL takes no tensor that is on the CPU
            with talking():
                distributed.all_reduce(sent)
            if sent is not tensor:
                tensor.copy_(sent)

    def summing(self, tensors: Sequence[Tensor]) -> Callable[[], list[Tensor]]:
        """Begin one exchange, which may overwrite the tensors. The function waits for each one's sum over ranks."""
        if self.size == 1 or not tensors:
            return lambda: list(tensors)
        flat = torch.cat([tensor.reshape(-1) for tensor in tensors]) if len(tensors) > 1 else tensors[0].reshape(-1)
        shapes = [tensor.shape for tensor in tensors]
        with talking():
            work: Any = distributed.all_reduce(flat, async_op=True)

        def wait() -> list[Tensor]:
            with talking():
                work.wait()
            pieces = flat.split([shape.numel() for shape in shapes])
            return [piece.view(shape) for piece, shape in zip(pieces, shapes, strict=True)]

        return wait

    def gather[T](self, mine: list[T]) -> list[T]:
        """Every rank's items, on every rank."""
        if self.size == 1:
            return mine
        each: list[Any] = [None] * self.size
        with talking():
            distributed.all_gather_object(each, mine)
        return [item for items in each for item in items]
