"""What objectives may assume of an encoder and of a decoder."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ..batch import Vocab
from .output import OutputLayer

State = tuple[Tensor, ...]
"""What a decoder carries from step to step. Rows are the first axis of every tensor."""


class Memory(NamedTuple):
    states_BSD: Tensor
    mask_BS: Tensor

    def mean(self) -> Tensor:
        return (self.states_BSD * self.mask_BS[..., None]).sum(dim=1) / self.mask_BS.sum(dim=1, keepdim=True)


@dataclass(frozen=True)
class Encoded:
    memory: Memory
    vector_BD: Tensor
    state: State = ()
    """Can start a decoder that has the same `state_layout`."""

    @classmethod
    def of(cls, states_BSD: Tensor, mask_BS: Tensor | None = None, state: State = ()) -> "Encoded":
        """States whose mean is their vector."""
        if mask_BS is None:
            mask_BS = states_BSD.new_ones(states_BSD.shape[:2], dtype=torch.bool)
        memory = Memory(states_BSD, mask_BS)
        return cls(memory, memory.mean(), state)


class Part(nn.Module, ABC):
    vocab: Vocab
    """Of a part that reads text."""
    width: int
    state_layout: tuple[str, int, int] | None = None
    """Kind, layers and width; None if an encoder's state cannot start a decoder as it is."""


class Encoder(Part):
    @abstractmethod
    def forward(self, content: Tensor, lengths_B: Tensor, /) -> Encoded:
        """Read right-padded ids, each row closed by the end token; or vectors; or images, as BHWC bytes."""


class Decoder(Part):
    """Causal: the features at step t depend on no input after t."""

    output: OutputLayer
    attends: bool
    input_width: int
    state_width: int
    """0 if it takes no first state."""

    @abstractmethod
    def state_from(self, flat_BD: Tensor) -> State:
        """A first state made from `state_width` unbounded numbers a row."""

    def memorise(self, states_BSD: Tensor) -> Tensor:
        """What attention needs of a source's states, worked out once for all steps."""
        return states_BSD

    def packed(self, ids_BT: Tensor, positions_BT: Tensor) -> Tensor:
        """Features of rows that lie end to end and do not see each other. Each begins at position 0."""
        raise NotImplementedError

    @abstractmethod
    def read(self, ids_BT: Tensor, lengths_B: Tensor) -> Encoded:
        """Run over right-padded prompts, so that decoding can go on from each one's own end."""

    @abstractmethod
    def forward(
        self, ids_BT: Tensor, state: State | None = None, step_BE: Tensor | None = None, memory: Memory | None = None
    ) -> tuple[Tensor, State]:
        """Features for the output layer, and the state after the last step.

        `step_BE` joins the input at every step. `memory` may have fewer rows than `ids_BT`; each then serves an equal
        run of consecutive rows, as a source serves its beam.
        """


class Wrapper(Decoder):
    """Runs another decoder's weights in a way of its own. It begins from a latent, and never reads a prompt."""

    def __init__(self, inner: Decoder) -> None:
        super().__init__()
        self.inner, self.output, self.vocab, self.width = inner, inner.output, inner.vocab, inner.width
        self.attends, self.input_width, self.state_width = False, inner.input_width, inner.state_width

    def state_from(self, flat_BD: Tensor) -> State:
        return self.inner.state_from(flat_BD)

    def read(self, ids_BT: Tensor, lengths_B: Tensor) -> Encoded:
        raise NotImplementedError
