"""Rows of different lengths laid end to end in a few sequences, so that next to nothing is padding."""

import heapq
from typing import NamedTuple

from torch import Tensor

from .batch import Tokens


class Packed(NamedTuple):
    """Three rows in two sequences.

    rows   <s> a b     inputs     <s> a b       places  0 1 2 3 4 5
           <s> c                  <s> c <s>
           <s>         positions  0 1 2
                                  0 1 0
    """

    inputs_BT: Tensor
    positions_BT: Tensor
    places_N: Tensor
    """Where each real token of the rows, in their order, lies in the flattened sequences."""


def pack(tokens: Tokens) -> Packed:
    """From the longest down, each row joins the shortest sequence.

    Sequences are about twice as long as the longest row: shorter ones fill badly, longer ones cost more attention.
    """
    lengths = tokens.lengths_B.tolist()
    sequences = max(1, sum(lengths) // (2 * max(lengths)))
    filled, spots = [(0, sequence) for sequence in range(sequences)], [(0, 0)] * len(lengths)
    for row in sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True):
        start, sequence = spots[row] = filled[0]
        heapq.heapreplace(filled, (start + lengths[row], sequence))
    steps = max(filled)[0]
    starts = [sequence * steps + start for start, sequence in spots]
    rows_N, positions_N = tokens.mask_BT.nonzero().unbind(dim=1)
    places_N = rows_N.new_tensor(starts)[rows_N] + positions_N
    inputs, positions = rows_N.new_zeros(2, sequences * steps)
    inputs[places_N], positions[places_N] = tokens.inputs_BT[rows_N, positions_N], positions_N
    return Packed(inputs.view(-1, steps), positions.view(-1, steps), places_N)
