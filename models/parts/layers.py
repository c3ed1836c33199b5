"""Small layers that every kind of part uses."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..settings.parts import TextPart

if TYPE_CHECKING:
    from ..network import Network


class Table(nn.Module):
    """One vector a token: an embedding, an output projection or both."""

    def __init__(self, size: int, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(size, width) / math.sqrt(width))

    def forward(self, ids_BT: Tensor) -> Tensor:
        # Rows have unit length, as an output projection wants. As a recurrent layer's input they learn fastest
        # halfway, on a log scale, between that and unit entries.
        return F.embedding(ids_BT, self.weight) * self.weight.shape[1] ** 0.25

    def word_matrices(self) -> list[Tensor]:
        return [self.weight]


def shared_table(name: str, settings: TextPart, network: "Network") -> Table:
    return network.shared(f"tables.{name}", lambda: Table(network.vocabs[settings.vocab].size, settings.table_width))


def reversed_words(ids_BT: Tensor, lengths_B: Tensor) -> Tensor:
    """The end token and the padding stay where they are."""
    step_T, words_B1 = torch.arange(ids_BT.shape[1], device=ids_BT.device), lengths_B[:, None] - 1
    return ids_BT.gather(1, torch.where(step_T < words_B1, words_B1 - 1 - step_T, step_T))


def join(vectors: Sequence[Tensor]) -> Tensor:
    """Several models' vectors side by side, each at unit length so that none drowns the others."""
    return vectors[0] if len(vectors) == 1 else torch.cat([F.normalize(v.float(), dim=-1) for v in vectors], dim=-1)


def sinusoids(positions: Tensor, width: int) -> Tensor:
    """A last axis of sines and cosines, with wavelengths from 2 pi to 10,000 times that (Vaswani et al. 2017)."""
    index_D = torch.arange(width, device=positions.device)
    return torch.sin(positions[..., None] * 1e4 ** (-(index_D // 2 * 2) / width) + index_D % 2 * (math.pi / 2))


class Dropout(nn.Module):
    """Dropout that, on a CPU, cuts four 16-bit draws from each random number: drawing is most of its cost."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or self.rate == 0:
            return x
        if not x.is_cpu:
            return F.dropout(x, self.rate)
        bits = torch.empty((x.numel() + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
        dropped = int(self.rate * 2**16)
        keep = bits.view(torch.int16)[: x.numel()].view(x.shape) >= dropped - 2**15
        return x * keep.to(x.dtype).mul_(2**16 / (2**16 - dropped))


class Attention(nn.Module):
    """Bilinear attention (Luong et al. 2015), giving the context already projected to `output_width`."""

    def __init__(self, width: int, output_width: int) -> None:
        super().__init__()
        self.query = nn.Linear(width, width, bias=False)
        self.context = nn.Linear(width, output_width, bias=False)

    def forward(self, hidden_BTD: Tensor, states_BSD: Tensor, mask_BS: Tensor) -> Tensor:
        rows, steps, width = hidden_BTD.shape
        query_BTD = self.query(hidden_BTD).reshape(len(states_BSD), -1, width)
        scores_BTS = torch.bmm(query_BTD, states_BSD.transpose(1, 2)).masked_fill_(~mask_BS[:, None], -math.inf)
        return self.context(torch.bmm(scores_BTS.softmax(dim=-1), states_BSD)).view(rows, steps, -1)
