"""The output layer of every decoder: projection, softmax, loss and their gradients in one pass."""

from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .layers import Table

# Logits exist for one chunk of tokens at a time: about a last-level cache on a CPU, enough to fill a GPU.
CHUNK_LOGITS_CPU = 2**22
CHUNK_LOGITS_GPU = 2**27


class Scored(NamedTuple):
    loss: Tensor
    """The weighted sum over tokens of the label-smoothed loss."""
    nll_N: Tensor
    """Each token's negative log-likelihood: unweighted, unsmoothed and without a gradient. Exact unless sampled."""


class OutputLayer(nn.Module):
    def __init__(self, table: Table, size: int | None = None) -> None:
        """With `size`, it predicts only that many of the table's first tokens."""
        super().__init__()
        self.table = table
        self.bias = nn.Parameter(torch.zeros(size or len(table.weight)))

    @property
    def weight(self) -> Tensor:
        whole = self.table.weight
        return whole if len(whole) == len(self.bias) else whole[: len(self.bias)]

    def log_probs(self, features_NE: Tensor) -> Tensor:
        return linear(features_NE, self.weight, self.bias).float().log_softmax(dim=-1)

    def forward(
        self,
        features_NE: Tensor,
        targets_N: Tensor,
        *,
        weights_N: Tensor | None = None,
        smoothing: float = 0,
        samples: int | None = None,
    ) -> Scored:
        """With `samples`, training estimates the softmax from about that many tokens besides the targets."""
        table_VE, bias_V = self.weight, self.bias
        if samples and self.training:
            chosen_C, chances_C, targets_N = candidates(targets_N, len(bias_V), samples)
            table_VE, bias_V = table_VE.index_select(0, chosen_C), bias_V.index_select(0, chosen_C) - chances_C.log()
        if weights_N is None:
            weights_N = self.bias.new_ones(len(targets_N))
        inputs = features_NE, table_VE, bias_V, weights_N, targets_N, smoothing, torch.is_grad_enabled()
        with torch.autocast(features_NE.device.type, enabled=False):
            return Scored(*cast(tuple[Tensor, Tensor], _FusedLoss.apply(*inputs)))


def candidates(targets_N: Tensor, size: int, samples: int) -> tuple[Tensor, Tensor, Tensor]:
    """The tokens of a sampled softmax, the chance that each had to be among them, and the targets' places there.

    Every target is one. Any other token is drawn by itself, the likelier the lower its id, since vocabularies are
    ordered by frequency. Dividing each term by its chance makes the softmax's denominator unbiased.
    """
    chances_V = torch.arange(size, device=targets_N.device).add(10).rsqrt().index_fill_(0, targets_N, 0)
    chances_V = (chances_V * (samples / chances_V.sum().clamp(min=1e-9))).clamp_(max=1).index_fill_(0, targets_N, 1)
    chosen_V = torch.rand_like(chances_V) < chances_V
    chosen_C = chosen_V.nonzero()[:, 0]
    return chosen_C, chances_V[chosen_C], chosen_V.cumsum(dim=0)[targets_N] - 1


def _suits_onednn(x: Tensor) -> bool:
    """torch gives fp32 products to MKL, which uses no AVX-512 on AMD processors. oneDNN does, at twice the speed."""
    return x.is_cpu and x.dtype == torch.float32 and torch.backends.cpu.get_cpu_capability() == "AVX512"


def linear(x_ND: Tensor, weight_ED: Tensor, bias_E: Tensor | None = None) -> Tensor:
    if torch.is_grad_enabled() or not _suits_onednn(x_ND):
        return F.linear(x_ND, weight_ED, bias_E)
    return cast(Tensor, torch.ops.mkldnn._linear_pointwise(x_ND, weight_ED, bias_E, "none", [], ""))


def compute_dtype(x: Tensor) -> torch.dtype:
    return torch.get_autocast_dtype(x.device.type) if torch.is_autocast_enabled(x.device.type) else x.dtype


class _FusedLoss(torch.autograd.Function):
    """Products run in the features' type; the softmax and all sums run in the parameters' type."""

    @staticmethod
    def forward(
        ctx: Any,
        features_NE: Tensor,
        table_VE: Tensor,
        bias_V: Tensor,
        weights_N: Tensor,
        targets_N: Tensor,
        smoothing: float,
        differentiate: bool,
    ) -> tuple[Tensor, Tensor]:
        tokens, size = len(features_NE), len(table_VE)
        low, full = features_NE.dtype, table_VE.dtype
        low_table_VE, low_bias_V = table_VE.to(low), bias_V.to(low)
        most = max(64, (CHUNK_LOGITS_CPU if features_NE.is_cpu else CHUNK_LOGITS_GPU) // size)
        chunk = -(-tokens // -(-tokens // most))  # equal chunks: a short last one would waste a pass over the table
        buffer_NV = None if _suits_onednn(features_NE) else features_NE.new_empty(chunk, size)
        nll_N, losses_N = bias_V.new_empty(tokens), bias_V.new_empty(tokens)
        d_features_NE = torch.empty_like(features_NE)
        d_table_VE, d_bias_V = (torch.zeros_like(x if differentiate else x[:0]) for x in (table_VE, bias_V))

        for start in range(0, tokens, chunk):
            rows = slice(start, start + chunk)
            x_NE, target_N1, weight_N1 = features_NE[rows], targets_N[rows, None], weights_N[rows, None]
            if buffer_NV is None:
                logits_NV = linear(x_NE, table_VE, bias_V)
            else:
                logits_NV = torch.addmm(low_bias_V, x_NE, low_table_VE.T, out=buffer_NV[: len(x_NE)]).to(full)
            top_N, chosen_N = logits_NV.amax(dim=1), logits_NV.gather(1, target_N1)[:, 0]
            smoothed_N = chosen_N.lerp(logits_NV.mean(dim=1), smoothing) if smoothing else chosen_N
            probs_NV = torch.softmax(logits_NV, dim=1, out=logits_NV)
            # The top probability is at least 1/V, so unlike the target's it never underflows.
            log_sum_N = top_N - probs_NV.amax(dim=1).log()
            nll_N[rows], losses_N[rows] = log_sum_N - chosen_N, log_sum_N - smoothed_N
            if not differentiate:
                continue
            if smoothing:
                probs_NV.sub_(smoothing / size)
            d_logits_NV = probs_NV.scatter_add_(1, target_N1, torch.full_like(weight_N1, smoothing - 1))
            d_bias_V.addmv_(d_logits_NV.T, weight_N1[:, 0])
            d_logits_NV, weighted_NE = d_logits_NV.to(low), (x_NE * weight_N1).to(low)
            d_features_NE[rows] = linear(d_logits_NV, low_table_VE.T) * weight_N1
            if buffer_NV is None:
                d_table_VE.add_(linear(weighted_NE.T, d_logits_NV.T).T)
            elif low == full:
                d_table_VE.addmm_(d_logits_NV.T, weighted_NE)
            else:
                d_table_VE.add_(d_logits_NV.T @ weighted_NE)

        ctx.save_for_backward(d_features_NE, d_table_VE, d_bias_V, losses_N)
        ctx.mark_non_differentiable(nll_N)
        return losses_N @ weights_N, nll_N

    @staticmethod
    def backward(ctx: Any, *d_outputs: Tensor) -> tuple[Tensor | None, ...]:
        return *(gradient * d_outputs[0] for gradient in ctx.saved_tensors), None, None, None
