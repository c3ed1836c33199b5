"""The tensors that an objective is handed."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor


class Vocab(Protocol):
    size: int
    pad: int
    unknown: int
    start: int
    end: int


@dataclass(frozen=True)
class Tokens:
    """Right-padded rows, each framed by the start and end tokens.

    A decoder reads `inputs_BT` and predicts `outputs_BT`; an encoder reads `outputs_BT`. A later piece of a split
    row is framed by its neighbouring tokens instead.

        framed   <s> a b </s>      inputs   <s> a    b      outputs  a b    </s>      lengths  3
                 <s> c </s> _               <s> c </s>               c </s> _                  2
    """

    framed_BT: Tensor
    lengths_B: Tensor

    @property
    def inputs_BT(self) -> Tensor:
        return self.framed_BT[:, :-1]

    @property
    def outputs_BT(self) -> Tensor:
        return self.framed_BT[:, 1:]

    @property
    def mask_BT(self) -> Tensor:
        return length_mask(self.lengths_B, self.framed_BT.shape[1] - 1)

    @property
    def content(self) -> Tensor:
        """What an encoder reads."""
        return self.outputs_BT

    def rows(self) -> list[Tensor]:
        return [row[:length] for row, length in zip(self.content, self.lengths_B.tolist(), strict=True)]

    def repeat(self, copies: int) -> "Tokens":
        return Tokens(self.framed_BT.repeat(copies, 1), self.lengths_B.repeat(copies))


@dataclass(frozen=True)
class Numbers:
    """A vector or an image for each row. `lengths_B` is how many tokens each counts as."""

    content: Tensor
    lengths_B: Tensor

    def rows(self) -> list[Tensor]:
        return list(self.content)


@dataclass(frozen=True)
class Documents:
    """Whole rows end to end, with no padding and no control tokens, for kernels that run on the CPU."""

    ids_N: np.ndarray
    offsets_B: np.ndarray
    """Where each row begins, and then where the last one ends."""


Source = Tokens | Numbers | Documents


def padded(source: Source) -> Tokens | Numbers:
    """What an encoder reads. Only a ragged stream gives anything else."""
    assert not isinstance(source, Documents)
    return source


@dataclass(frozen=True)
class Batch:
    fields: dict[str, Source]
    rows_B: Tensor
    """Each example's row number in its split."""
    labels_B: Tensor | None = None
    """Of a labelled stream: each example's place among the census's classes."""

    def __getitem__(self, role: str) -> Tokens:
        """A field that is text."""
        tokens = self.fields[role]
        assert isinstance(tokens, Tokens)
        return tokens

    def labels(self) -> Tensor:
        assert self.labels_B is not None
        return self.labels_B


def length_mask(lengths_B: Tensor, steps: int) -> Tensor:
    return torch.arange(steps, device=lengths_B.device) < lengths_B[:, None]
