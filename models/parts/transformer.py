"""Transformer encoders and decoders, normalised before each sublayer, with sinusoidal positions.

H: heads, C: cached steps, L: layers.
"""

from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..batch import length_mask
from ..settings.parts import TransformerSettings
from .base import Decoder, Encoded, Encoder, Memory, Part, State
from .layers import Dropout, reversed_words, shared_table, sinusoids
from .output import OutputLayer

if TYPE_CHECKING:
    from ..network import Network


def _linear(inputs: int, outputs: int, *, bias: bool = False) -> nn.Linear:
    layer = nn.Linear(inputs, outputs, bias=bias)
    nn.init.normal_(layer.weight, std=(2 / (5 * inputs)) ** 0.5)  # small, as Nguyen and Salazar (2019) advise
    return layer


def _resize(inputs: int, outputs: int) -> nn.Module:
    return nn.Identity() if inputs == outputs else nn.Linear(inputs, outputs, bias=False)


def _attend(query_BTD: Tensor, key_BSD: Tensor, value_BSD: Tensor, heads: int, allowed: Tensor | None) -> Tensor:
    """`allowed` says which steps each step may see, as B1TS or B11S. None means itself and those before it."""
    query, key, value = (x.unflatten(-1, (heads, -1)).transpose(1, 2) for x in (query_BTD, key_BSD, value_BSD))
    return (
        F.scaled_dot_product_attention(query, key, value, allowed, is_causal=allowed is None).transpose(1, 2).flatten(2)
    )


class Layer(nn.Module):
    def __init__(self, settings: TransformerSettings) -> None:
        super().__init__()
        width, inner = settings.width, settings.feedforward_width or 2 * settings.width
        self.heads = settings.heads
        self.attention_norm, self.feedforward_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.query_key_value, self.context = _linear(width, 3 * width), _linear(width, width)
        self.widen, self.narrow = _linear(width, inner, bias=True), _linear(inner, width)

    def attend(self, x_BTD: Tensor, cache: State, allowed: Tensor | None) -> tuple[Tensor, State]:
        query_BTD, *new = self.query_key_value(self.attention_norm(x_BTD)).chunk(3, dim=-1)
        key_BCD, value_BCD = (torch.cat(pair, dim=1) for pair in zip(cache, new, strict=True)) if cache else new
        return self.context(_attend(query_BTD, key_BCD, value_BCD, self.heads, allowed)), (key_BCD, value_BCD)

    def feed_forward(self, x_BTD: Tensor) -> Tensor:
        return self.narrow(F.gelu(self.widen(self.feedforward_norm(x_BTD))))


class SourceAttention(nn.Module):
    """Every layer's attention to the source. One product makes all their keys and values."""

    def __init__(self, settings: TransformerSettings) -> None:
        super().__init__()
        width, layers = settings.width, range(settings.layers)
        self.heads = settings.heads
        self.keys_values = _linear(width, 2 * len(layers) * width)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in layers)
        self.queries = nn.ModuleList(_linear(width, width) for _ in layers)
        self.contexts = nn.ModuleList(_linear(width, width) for _ in layers)

    def forward(self, layer: int, x_BTD: Tensor, key_BSD: Tensor, value_BSD: Tensor, mask_BS: Tensor) -> Tensor:
        query_BTD = self.queries[layer](self.norms[layer](x_BTD)).view(len(key_BSD), -1, x_BTD.shape[-1])
        context_BTD = _attend(query_BTD, key_BSD, value_BSD, self.heads, mask_BS[:, None, None])
        return self.contexts[layer](context_BTD).view(x_BTD.shape)


class Stack(nn.Module):
    def __init__(self, settings: TransformerSettings) -> None:
        super().__init__()
        self.input = _resize(settings.table_width, settings.width)
        self.layers = nn.ModuleList(Layer(settings) for _ in range(settings.layers))
        self.norm = nn.LayerNorm(settings.width)


class Transformer(Part):
    """Encoders and decoders of one part are views of the same weights."""

    def __init__(self, name: str, settings: TransformerSettings, network: "Network") -> None:
        super().__init__()
        self.settings, self.width = settings, settings.width
        self.vocab = network.vocabs[settings.vocab]
        self.embedding = shared_table(settings.tables(name)[0], settings, network)
        self.stack = network.shared(f"parts.{name}.stack", lambda: Stack(settings))
        self.attention: SourceAttention | None = None
        self.dropout = Dropout(settings.dropout)

    def _run(
        self,
        ids_BT: Tensor,
        positions_BT: Tensor,
        allowed: Tensor | None,
        cache: State = (),
        step_BE: Tensor | None = None,
        memory: Memory | None = None,
    ) -> tuple[Tensor, State]:
        """The states, and each layer's keys and values: those of `cache`, then the new ones."""
        x_BTE = self.embedding(ids_BT) * self.settings.table_width**0.25  # to unit entries, like the positions
        if step_BE is not None:
            x_BTE = x_BTE + step_BE[:, None]
        x_BTD = self.dropout(self.stack.input(x_BTE) + sinusoids(positions_BT, self.width))
        source = memory.states_BSD.split(self.width, dim=-1) if memory else ()
        grown: State = ()
        for index, layer in enumerate(self.stack.layers):
            assert isinstance(layer, Layer)
            pair = slice(2 * index, 2 * index + 2)
            context_BTD, seen = layer.attend(x_BTD, cache[pair], allowed)
            x_BTD, grown = x_BTD + self.dropout(context_BTD), grown + seen
            if self.attention is not None and memory is not None:
                x_BTD = x_BTD + self.dropout(self.attention(index, x_BTD, *source[pair], memory.mask_BS))
            x_BTD = x_BTD + self.dropout(layer.feed_forward(x_BTD))
        return self.stack.norm(x_BTD), grown


def _steps(ids_BT: Tensor) -> Tensor:
    return torch.arange(ids_BT.shape[1], device=ids_BT.device)


class TransformerEncoder(Transformer, Encoder):
    def forward(self, ids_BT: Tensor, lengths_B: Tensor) -> Encoded:
        ids_BT = reversed_words(ids_BT, lengths_B) if self.settings.reverse else ids_BT
        mask_BT = length_mask(lengths_B, ids_BT.shape[1])
        allowed = None if self.settings.bidirectional is False else mask_BT[:, None, None]
        return Encoded.of(self._run(ids_BT, _steps(ids_BT), allowed)[0], mask_BT)


class TransformerDecoder(Transformer, Decoder):
    """Its state is each row's next position, which of the cached steps are real, and the key-value cache.

    A first state is one cached step before the text. Only a decoder that does not attend to a source takes one.
    """

    def __init__(self, name: str, settings: TransformerSettings, network: "Network", *, may_attend: bool) -> None:
        super().__init__(name, settings, network)
        self.attends = settings.attention and may_attend
        self.input_width = settings.table_width
        self.state_width = 0 if self.attends else 2 * settings.layers * settings.width
        if self.attends:
            self.attention = network.shared(f"parts.{name}.attention", lambda: SourceAttention(settings))
        self.readout = network.shared(f"parts.{name}.readout", lambda: _resize(settings.width, settings.table_width))
        table = shared_table(settings.tables(name)[1], settings, network)
        self.output = network.shared(f"parts.{name}.output", lambda: OutputLayer(table))

    def state_from(self, flat_BD: Tensor) -> State:
        real_B1 = flat_BD.new_ones(len(flat_BD), 1, dtype=torch.bool)
        return flat_BD.new_zeros(len(flat_BD), dtype=torch.long), real_B1, *flat_BD[:, None].split(self.width, dim=-1)

    def memorise(self, states_BSD: Tensor) -> Tensor:
        assert self.attention is not None
        return self.attention.keys_values(states_BSD)

    def read(self, ids_BT: Tensor, lengths_B: Tensor) -> Encoded:
        states_BTD, cache = self._run(ids_BT, _steps(ids_BT), None)
        mask_BT = length_mask(lengths_B, ids_BT.shape[1])
        return Encoded.of(states_BTD, mask_BT, (lengths_B, mask_BT, *cache))

    def packed(self, ids_BT: Tensor, positions_BT: Tensor) -> Tensor:
        back_TT = _steps(ids_BT)[:, None] - _steps(ids_BT)
        allowed = (back_TT >= 0) & (back_TT <= positions_BT[:, None, :, None])
        return self.readout(self._run(ids_BT, positions_BT, allowed)[0])

    def forward(
        self, ids_BT: Tensor, state: State | None = None, step_BE: Tensor | None = None, memory: Memory | None = None
    ) -> tuple[Tensor, State]:
        (rows, steps), positions_BT, allowed = ids_BT.shape, _steps(ids_BT), None
        next_B, real_BC = ids_BT.new_full((rows,), steps), torch.ones_like(ids_BT, dtype=torch.bool)
        if state:
            next_B, positions_BT = next_B + state[0], positions_BT + state[0][:, None]
            real_BC = torch.cat([state[1], real_BC], dim=1)
            allowed = real_BC[:, None, None].expand(-1, -1, steps, -1).tril(state[1].shape[1])
        states_BTD, cache = self._run(ids_BT, positions_BT, allowed, state[2:] if state else (), step_BE, memory)
        return self.readout(states_BTD), (next_B, real_BC, *cache)
