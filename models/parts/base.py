"""What objectives may assume of an encoder and of a decoder."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor, nn

from ..batch import Vocab
from .output import OutputLayer

State = tuple[Tensor, ...]
"""What a decoder carries from step to step. Rows are the first axis of every tensor."""


class Memory(NamedTuple):
    states_BSD: Tensor
    mask_BS: Tensor


@dataclass(frozen=True)
class Encoded:
    memory: Memory
    vector_BD: Tensor
    state: State
    """Can start a decoder that has the same `state_layout`."""

    def mean(self) -> Tensor:
        states_BSD, mask_BS = self.memory
        return (states_BSD * mask_BS[..., None]).sum(dim=1) / mask_BS.sum(dim=1, keepdim=True)


class Part(nn.Module, ABC):
    vocab: Vocab
    width: int
    state_layout: tuple[str, int, int]
    """Kind, layers and width."""


class Encoder(Part):
    @abstractmethod
    def forward(self, ids_BT: Tensor, lengths_B: Tensor) -> Encoded:
        """Read right-padded rows, each closed by the end token."""


class Decoder(Part):
    """Causal: the features at step t depend on no input after t."""

    output: OutputLayer
    attends: bool
    input_width: int
    state_width: int

    @abstractmethod
    def state_from(self, flat_BD: Tensor) -> State:
        """A first state made from `state_width` unbounded numbers a row."""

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
