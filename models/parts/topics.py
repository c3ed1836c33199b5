"""NVDM's decoders, from a latent z to the chances of words. K: topics, one for each dimension of z."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..bags import Bags
from .output import CHUNK_LOGITS_CPU, CHUNK_LOGITS_GPU, linear

ROTATION_STEPS, ROTATION_WORDS = 100, 10_000
FREQUENCY_POWER = 0.15
"""A rare word's weights are large and noisy. Times its frequency to this power, it ranks fairly with a common one."""


class Topics(NamedTuple):
    weights_KV: Tensor
    """How much each word speaks for each topic."""
    axes_KK: Tensor | None = None
    """From z to topics, where they are not its own axes."""


class TopicDecoder(nn.Module, ABC):
    """A word's logit is its `background_V`, the log of its frequency in the corpus, and what topics add to that."""

    gain: ClassVar[float]
    """Weights count this many times over, which lets them keep pace with the encoder at one learning rate."""

    def __init__(self, words: int, topics: int) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.randn(words, topics) / 100), nn.Parameter(torch.zeros(words))

    def mixture(self, z_BK: Tensor) -> Tensor:
        return z_BK

    def matrix_VK(self) -> Tensor:
        return self.weight

    def forward(self, z_SBK: Tensor, bags: Bags, background_V: Tensor) -> Tensor:
        """Each row's -log p(words | z), in the mean over S samples."""
        matrix_VK, bias_V, mixture_SBK = self.matrix_VK(), self.bias + background_V, self.mixture(z_SBK) * self.gain
        with torch.autocast(z_SBK.device.type, enabled=False):
            if self.training:  # which draws one sample
                return cast(Tensor, _BagNll.apply(mixture_SBK.squeeze(0), matrix_VK, bias_V, bags))
            # A batch that is scored may hold thousands of short rows.
            nll_SB = torch.empty_like(mixture_SBK[..., 0])
            most = max(16, (CHUNK_LOGITS_CPU if z_SBK.is_cpu else CHUNK_LOGITS_GPU) // len(bias_V))
            for rows in (slice(start, start + most) for start in range(0, nll_SB.shape[1], most)):
                some = bags.some(rows)
                for sample, x_BK in enumerate(mixture_SBK[:, rows]):
                    nll_SB[sample, rows] = cast(Tensor, _BagNll.apply(x_BK, matrix_VK, bias_V, some))
        return nll_SB.mean(dim=0)

    @abstractmethod
    def topics(self, frequencies_V: Tensor) -> Topics: ...


class _BagNll(torch.autograd.Function):
    """-log softmax, summed over each row's words, in one buffer of logits and with no dense matrix of counts."""

    @staticmethod
    def forward(ctx: Any, x_BK: Tensor, matrix_VK: Tensor, bias_V: Tensor, bags: Bags) -> Tensor:
        logits_BV, places_N = linear(x_BK, matrix_VK, bias_V), bags.rows_N * len(bias_V) + bags.ids_N
        top_B, present_B = logits_BV.amax(dim=1), bags.total(logits_BV.view(-1).index_select(0, places_N))
        probs_BV = torch.softmax(logits_BV, dim=1, out=logits_BV)
        nll_B = bags.words_B * (top_B - probs_BV.amax(dim=1).log()) - present_B
        # What is left in the buffer is the gradient of the logits, over the row's words.
        probs_BV.view(-1).index_add_(0, places_N, -bags.counts_N / bags.words_B.index_select(0, bags.rows_N))
        ctx.save_for_backward(x_BK, matrix_VK, probs_BV, bags.words_B)
        return nll_B

    @staticmethod
    def backward(ctx: Any, *d_outputs: Tensor) -> tuple[Tensor | None, ...]:
        x_BK, matrix_VK, d_logits_BV, words_B = ctx.saved_tensors
        d_B1 = (d_outputs[0] * words_B)[:, None]
        d_both = d_logits_BV.T @ torch.cat([x_BK * d_B1, d_B1], dim=1)  # the bias is one more column
        return linear(d_logits_BV, matrix_VK.T) * d_B1, d_both[:, :-1], d_both[:, -1], None


class Affine(TopicDecoder):
    """NVDM's own: softmax(R z + b)."""

    gain: ClassVar = 3

    def topics(self, frequencies_V: Tensor) -> Topics:
        """The prior is the same from every side, so z's own axes mean nothing, and each is a blend of subjects.

        As in factor analysis, they are turned until each has a few large weights (quartimax). The model is unchanged.
        """
        centred_VK = (self.weight - frequencies_V @ self.weight).double()
        loadings_VK = centred_VK * frequencies_V[:, None] ** FREQUENCY_POWER
        common_VK = loadings_VK[frequencies_V.argsort(descending=True, stable=True)[:ROTATION_WORDS]]
        axes_KK = torch.eye(loadings_VK.shape[1]).to(loadings_VK)
        for _ in range(ROTATION_STEPS):
            left_KK, _, right_KK = torch.linalg.svd(common_VK.T @ (common_VK @ axes_KK) ** 3)
            axes_KK = left_KK @ right_KK
        turned_VK = common_VK @ axes_KK
        axes_KK = axes_KK * torch.where(turned_VK.pow(3).sum(dim=0) < 0, -1, 1)  # a topic is its axis's long tail
        axes_KK = axes_KK[:, turned_VK.norm(dim=0).argsort(descending=True, stable=True)]
        return Topics((loadings_VK @ axes_KK).T.float(), axes_KK.float())


class Gsm(TopicDecoder):
    """The Gaussian softmax model (Miao et al. 2017): a mixture of topics, each a distribution over words."""

    gain: ClassVar = 10

    def __init__(self, words: int, topics: int) -> None:
        super().__init__(words, topics)
        self.mix = nn.Linear(topics, topics)

    def mixture(self, z_BK: Tensor) -> Tensor:
        return (2 * self.mix(z_BK)).to(z_BK).softmax(dim=-1)

    def forward(self, z_SBK: Tensor, bags: Bags, background_V: Tensor) -> Tensor:
        chances_VK = (self.weight * self.gain + (self.bias + background_V)[:, None]).softmax(dim=0)
        chances_NK, least = chances_VK.index_select(0, bags.ids_N), torch.finfo(chances_VK.dtype).tiny
        each = [(x_BK.index_select(0, bags.rows_N) * chances_NK).sum(dim=1) for x_BK in self.mixture(z_SBK)]
        return -bags.total(torch.stack(each).clamp(min=least).log().mean(dim=0))

    def topics(self, frequencies_V: Tensor) -> Topics:
        return Topics(self.weight.T * frequencies_V**FREQUENCY_POWER)


class ProdLda(TopicDecoder):
    """A product of topics (Srivastava and Sutton 2017).

    The paper's batch norm would make a row's loss depend on its worker's other rows. Standardising each word's weights
    across topics gives every logit the same spread under the prior, which is what it is there for.
    """

    gain: ClassVar = 2

    def mixture(self, z_BK: Tensor) -> Tensor:
        return (z_BK * 0.5**0.5).softmax(dim=-1)  # the Laplace approximation to a Dirichlet of concentration 2

    def matrix_VK(self) -> Tensor:
        return F.layer_norm(self.weight, self.weight.shape[1:], eps=1e-8)

    def topics(self, frequencies_V: Tensor) -> Topics:
        return Topics(self.matrix_VK().T)


DECODERS: dict[str, type[TopicDecoder]] = {"gaussian": Affine, "gsm": Gsm, "prodlda": ProdLda}
