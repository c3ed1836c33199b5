"""LSTM and GRU encoders and decoders."""

import math
import os
import warnings
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..batch import length_mask
from ..settings.parts import RecurrentSettings
from .base import Decoder, Encoded, Encoder, Memory, Part, State
from .layers import Attention, Dropout, reversed_words, shared_table
from .output import OutputLayer, compute_dtype

if TYPE_CHECKING:
    from ..network import Network

# What a padded step adds to each gate, in torch's gate order. It shuts an LSTM's input gate and opens its forget
# gate, or opens a GRU's update gate, so that the state passes through padding unchanged.
HOLD_GATES = {"lstm": (-1e4, 1e4, 0.0, 0.0), "gru": (0.0, 1e4, 0.0)}

# oneDNN keeps a kernel for each of the last 1,024 shapes. Those small, long-lived blocks fragment the heap until a
# run holds a gigabyte that it does not use, and making a kernel again costs next to nothing. Read at first use.
os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "16")

# Weights are extended and cast for each call, so cuDNN copies them whatever their layout.
warnings.filterwarnings("ignore", message="RNN module weights are not part of single contiguous chunk")


class Direction(nn.Module):
    def __init__(self, kind: str, input_width: int, width: int) -> None:
        super().__init__()
        gates = len(HOLD_GATES[kind]) * width
        bound = 1 / math.sqrt(width)
        self.input = nn.Parameter(torch.empty(gates, input_width).uniform_(-bound, bound))
        self.hidden = nn.Parameter(torch.empty(gates, width).uniform_(-bound, bound))
        self.input_bias = nn.Parameter(torch.zeros(gates))
        self.hidden_bias = nn.Parameter(torch.zeros(gates))
        self.hold: Tensor
        self.register_buffer("hold", torch.tensor(HOLD_GATES[kind]).repeat_interleave(width)[:, None], persistent=False)

    def weights(self, *, padded: bool) -> list[Tensor]:
        input_weight = torch.cat([self.input, self.hold], dim=1) if padded else self.input
        return [input_weight, self.hidden, self.input_bias, self.hidden_bias]


class Layer(nn.Module):
    """One layer, time first, in a single call of the oneDNN or cuDNN kernel.

    Packed sequences would miss oneDNN and run at half the speed. Padding is instead marked by an extra input
    that drives HOLD_GATES, which gives exact final states in both directions.
    """

    def __init__(self, kind: str, input_width: int, width: int, *, bidirectional: bool) -> None:
        super().__init__()
        self.kind = kind
        self.width = width // 2 if bidirectional else width
        self.ahead = Direction(kind, input_width, self.width)
        self.back = Direction(kind, input_width, self.width) if bidirectional else None

    def forward(self, x_TBD: Tensor, state: State, lengths_B: Tensor | None) -> tuple[Tensor, State]:
        """An empty `state` starts from zeros. `lengths_B` is needed only for the final state, or to read backwards."""
        steps, rows, _ = x_TBD.shape
        dtype = compute_dtype(x_TBD)
        directions = [self.ahead] if self.back is None else [self.ahead, self.back]
        weights = [w.to(dtype) for direction in directions for w in direction.weights(padded=lengths_B is not None)]
        if lengths_B is not None:
            x_TBD = torch.cat([x_TBD, ~length_mask(lengths_B, steps).T[..., None]], dim=-1)
        x_TBD = x_TBD.to(dtype)
        first = [s.to(dtype).contiguous()[None] for s in state] or 2 * [
            x_TBD.new_zeros(len(directions), rows, self.width)
        ]
        options = True, 1, 0.0, torch.is_grad_enabled(), self.back is not None, False
        with torch.autocast(x_TBD.device.type, enabled=False):
            if self.kind == "gru":
                y_TBD, hidden = torch.gru(x_TBD, first[0], weights, *options)
                return y_TBD, (torch.cat(hidden.unbind(), dim=-1),)
            y_TBD, hidden, cell = torch.lstm(x_TBD, first, weights, *options)
        last = list(hidden.unbind())
        if lengths_B is not None:  # padding holds an LSTM's cell, but not its output
            last[0] = y_TBD[lengths_B - 1, torch.arange(rows, device=y_TBD.device), : self.width]
        return y_TBD, (torch.cat(last, dim=-1), torch.cat(cell.unbind(), dim=-1))


def _layers(settings: RecurrentSettings) -> nn.ModuleList:
    widths, both = [settings.table_width] + [settings.width] * (settings.layers - 1), bool(settings.bidirectional)
    return nn.ModuleList(Layer(settings.kind, w, settings.width, bidirectional=both) for w in widths)


class Recurrent(Part):
    """An embedding and a stack of layers. Encoders and decoders of one part are views of the same weights."""

    def __init__(self, name: str, settings: RecurrentSettings, network: "Network") -> None:
        super().__init__()
        self.settings = settings
        self.vocab = network.vocabs[settings.vocab]
        self.width = settings.width
        self.state_layout = settings.kind, settings.layers, settings.width
        self.tensors_per_layer = 2 if settings.kind == "lstm" else 1
        self.embedding = shared_table(settings.tables(name)[0], settings, network)
        self.layers = network.shared(f"parts.{name}.layers", lambda: _layers(settings))
        self.dropout = Dropout(settings.dropout)

    def _run(
        self, ids_BT: Tensor, state: State = (), step_BE: Tensor | None = None, lengths_B: Tensor | None = None
    ) -> tuple[Tensor, State]:
        x_TBD = self.embedding(ids_BT.T)
        final: State = ()
        for index, layer in enumerate(self.layers):
            x_TBD = self.dropout(x_TBD)
            if index == 0 and step_BE is not None:
                x_TBD = x_TBD + step_BE
            x_TBD, last = layer(x_TBD, state[len(final) : len(final) + self.tensors_per_layer], lengths_B)
            final += last
        return x_TBD.transpose(0, 1).contiguous(), final

    def read(self, ids_BT: Tensor, lengths_B: Tensor) -> Encoded:
        states_BTD, state = self._run(ids_BT, lengths_B=lengths_B)
        memory = Memory(states_BTD, length_mask(lengths_B, ids_BT.shape[1]))
        return Encoded(memory, state[-self.tensors_per_layer], state)


class RecurrentEncoder(Recurrent, Encoder):
    def forward(self, ids_BT: Tensor, lengths_B: Tensor, backprop_tokens: int | None = None) -> Encoded:
        """With `backprop_tokens`, all is read, but gradients reach only that many of each row's last steps."""
        ids_BT, steps = reversed_words(ids_BT, lengths_B) if self.settings.reverse else ids_BT, ids_BT.shape[1]
        if backprop_tokens is None or steps <= backprop_tokens:
            return self.read(ids_BT, lengths_B)
        early_B = (lengths_B - backprop_tokens).clamp(min=0)
        with torch.no_grad():
            early_BTD, state = self._run(ids_BT[:, :-backprop_tokens], lengths_B=early_B)
        places_BT = early_B[:, None] + torch.arange(backprop_tokens, device=ids_BT.device)
        late_BTD, state = self._run(ids_BT.gather(1, places_BT), state, lengths_B=lengths_B - early_B)
        places_BTD = places_BT[..., None].expand_as(late_BTD)
        states_BTD = F.pad(early_BTD, (0, 0, 0, backprop_tokens)).scatter(1, places_BTD, late_BTD)
        return Encoded(Memory(states_BTD, length_mask(lengths_B, steps)), state[-self.tensors_per_layer], state)


class RecurrentDecoder(Recurrent, Decoder):
    def __init__(self, name: str, settings: RecurrentSettings, network: "Network", *, may_attend: bool) -> None:
        super().__init__(name, settings, network)
        self.attends = settings.attention and may_attend
        self.input_width = settings.table_width
        self.state_width = self.tensors_per_layer * settings.layers * settings.width
        widths = settings.width, settings.table_width
        self.readout = network.shared(f"parts.{name}.readout", lambda: nn.Linear(*widths))
        self.attention = network.shared(f"parts.{name}.attention", lambda: Attention(*widths)) if self.attends else None
        table = shared_table(settings.tables(name)[1], settings, network)
        self.output = network.shared(f"parts.{name}.output", lambda: OutputLayer(table))

    def state_from(self, flat_BD: Tensor) -> State:
        return flat_BD.tanh().split(self.width, dim=-1)

    def forward(
        self, ids_BT: Tensor, state: State | None = None, step_BE: Tensor | None = None, memory: Memory | None = None
    ) -> tuple[Tensor, State]:
        hidden_BTD, state = self._run(ids_BT, state or (), step_BE)
        features_BTE = self.readout(hidden_BTD)
        if self.attention is not None and memory is not None:
            features_BTE = features_BTE + self.attention(hidden_BTD, *memory)
        # Normalised rather than squashed by the customary tanh, which takes far more updates to reach the same loss.
        return self.dropout(F.layer_norm(features_BTE, features_BTE.shape[-1:])), state
