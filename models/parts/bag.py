"""An encoder that reads counts of words and ignores their order."""

from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn

from ..bags import Bags
from ..batch import Documents, length_mask
from ..settings.parts import BagSettings
from .base import Encoded, Encoder
from .layers import Dropout, shared_table

if TYPE_CHECKING:
    from ..network import Network

USUAL_LOG_WORDS = 4


class Perceptron(nn.Module):
    """What follows the table, which is the first layer's matrix."""

    def __init__(self, settings: BagSettings) -> None:
        super().__init__()
        widths = [settings.table_width] + [settings.width] * (settings.layers - 1)
        self.bias, self.length = nn.Parameter(torch.zeros(widths[0])), nn.Parameter(torch.randn(widths[0]) / 10)
        self.layers = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(widths))


class BagEncoder(Encoder):
    def __init__(self, name: str, settings: BagSettings, network: "Network") -> None:
        super().__init__()
        self.vocab, self.width = network.vocabs[settings.vocab], settings.width
        self.table = shared_table(settings.tables(name)[0], settings, network)
        self.perceptron = network.shared(f"parts.{name}.layers", lambda: Perceptron(settings))
        self.dropout = Dropout(settings.dropout)

    def forward(self, ids_BT: Tensor, lengths_B: Tensor) -> Encoded:
        ids_N = ids_BT[length_mask(lengths_B, ids_BT.shape[1])].cpu().numpy()
        documents = Documents(ids_N, np.append(0, lengths_B.cumsum(dim=0).cpu().numpy()))
        return Encoded.of(self.read(Bags.of(documents, self.vocab, self.table.weight))[:, None])

    def read(self, bags: Bags) -> Tensor:
        # Over the root of the length, a long document does not saturate the units. The length is an input of its own.
        words_B, rest = bags.words_B.clamp(min=1), self.perceptron
        scale_N = words_B.rsqrt().index_select(0, bags.rows_N)
        x_BD = bags._replace(counts_N=bags.counts_N * scale_N).times(self.table.weight)
        x_BD = x_BD.addr(words_B.log() - USUAL_LOG_WORDS, rest.length) + rest.bias
        x_BD = self.dropout((2 * x_BD).sigmoid() * 2 - 1)  # tanh, whose own kernel is four times slower on AMD
        for layer in rest.layers:
            x_BD = self.dropout(layer(x_BD).tanh())
        return x_BD
