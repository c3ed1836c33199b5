"""An LSTM decoder that is told a label at every step (Xu et al. 2017). S: the labels tried for each row."""

from typing import cast

import torch
from torch import Tensor
from torch.nn import functional as F

from .base import Memory, State, Wrapper
from .output import compute_dtype
from .recurrent import Layer, RecurrentDecoder


class LabelledDecoder(Wrapper):
    """Runs the weights of an `lstm` part. Its step vector is a label's term: for the first layer's gates, which is what
    a one-hot label appended to the input amounts to, or for every layer's cell.

    The state may have several rows for each row of ids, as S whole copies of the batch. Copies share their dropout
    masks, so that they differ by the label alone, and the first layer's input is projected once for all of them.
    """

    inner: RecurrentDecoder

    def __init__(self, inner: RecurrentDecoder, conditioning: str) -> None:
        super().__init__(inner)
        self.conditioning = conditioning
        self.input_width = {"input": 4, "cell": len(inner.layers), "plain": 0}[conditioning] * inner.width

    def forward(
        self, ids_BT: Tensor, state: State | None = None, step_BE: Tensor | None = None, memory: Memory | None = None
    ) -> tuple[Tensor, State]:
        assert state
        inner, rows = self.inner, len(ids_BT)
        firsts = [tensor.unflatten(0, (-1, rows)) for tensor in state]
        term_SBD = None if step_BE is None else step_BE.unflatten(0, (-1, rows))
        x_TSBD, final = inner.embedding(ids_BT.T)[:, None], ()
        for index, layer in enumerate(inner.layers):
            weights, to_gates, to_cell = cast(Layer, layer).ahead, None, None
            if term_SBD is not None and self.conditioning == "cell":
                to_cell = term_SBD.split(self.width, dim=-1)[index].tanh()
            elif index == 0:
                to_gates = term_SBD
            gates_TSBG = F.linear(self._dropout(x_TSBD), weights.input, weights.input_bias + weights.hidden_bias)
            x_TSBD, cell_SBD = run_lstm(
                gates_TSBG, weights.hidden, firsts[2 * index], firsts[2 * index + 1], to_gates, to_cell
            )
            final += (x_TSBD[-1].flatten(0, 1), cell_SBD.flatten(0, 1))
        features_TSBE = inner.readout(x_TSBD)
        features_TSBE = self._dropout(F.layer_norm(features_TSBE, features_TSBE.shape[-1:]))
        return features_TSBE.flatten(1, 2).transpose(0, 1), final

    def _dropout(self, x_TSBD: Tensor) -> Tensor:
        return x_TSBD * self.inner.dropout(torch.ones_like(x_TSBD[:, :1])) if self.training else x_TSBD


def run_lstm(
    inputs_TSBG: Tensor,
    weight_GD: Tensor,
    hidden_SBD: Tensor,
    cell_SBD: Tensor,
    to_gates_SBG: Tensor | None,
    to_cell_SBD: Tensor | None,
) -> tuple[Tensor, Tensor]:
    """Every step's output, and the last cell. No library's LSTM kernel can add to the cell."""
    low, outputs = compute_dtype(inputs_TSBG), []
    weight_DG, hidden_SBD, cell_SBD = weight_GD.to(low).T, hidden_SBD.to(low), cell_SBD.to(weight_GD.dtype)
    for input_SBG in inputs_TSBG:
        gates_SBG = hidden_SBD @ weight_DG + input_SBG
        admit, forget, candidate, emit = (gates_SBG if to_gates_SBG is None else gates_SBG + to_gates_SBG).chunk(4, -1)
        cell_SBD = forget.sigmoid() * cell_SBD + admit.sigmoid() * candidate.tanh()
        cell_SBD = cell_SBD if to_cell_SBD is None else cell_SBD + to_cell_SBD
        outputs.append(hidden_SBD := (emit.sigmoid() * cell_SBD.tanh()).to(low))
    return torch.stack(outputs), cell_SBD
