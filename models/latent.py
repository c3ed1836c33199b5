"""The Gaussian latent of every variational model, under a standard normal prior. Z: its dimensions."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

from .settings.latent import Variational

LOG_VARIANCE_RANGE = -20, 10  # so that no input, however long or strange, overflows the KL
ACTIVE_VARIANCE = 0.01
PAIRS_AT_ONCE = 2**22


class Gaussian(NamedTuple):
    """Any axes may come before Z."""

    mean_Z: Tensor
    log_variance_Z: Tensor

    def at(self, noise_Z: Tensor) -> Tensor:
        return self.mean_Z.addcmul((self.log_variance_Z / 2).exp(), noise_Z)

    def kl_Z(self) -> Tensor:
        return (self.mean_Z.square() + self.log_variance_Z.expm1() - self.log_variance_Z) / 2

    def log_ratio(self, noise_Z: Tensor) -> Tensor:
        """log q(z) - log p(z), at the z which that noise gives."""
        return (self.at(noise_Z).square() - noise_Z.square() - self.log_variance_Z).sum(dim=-1) / 2


class Latent(nn.Module):
    def __init__(self, width: int, settings: Variational) -> None:
        super().__init__()
        self.size, self.free_bits = settings.latent, settings.free_bits
        self.head = nn.Linear(width, 2 * self.size)
        with torch.no_grad():  # the variance begins at the prior's
            self.head.weight[self.size :] = self.head.bias[self.size :] = 0

    def forward(self, vector_D: Tensor, shift: Tensor | float = 0) -> Gaussian:
        """`shift` is added to the means and log-variances, side by side."""
        with torch.autocast(vector_D.device.type, enabled=False):
            mean_Z, log_variance_Z = (self.head(vector_D.to(self.head.weight.dtype)) + shift).chunk(2, dim=-1)
        return Gaussian(mean_Z, log_variance_Z.clamp(*LOG_VARIANCE_RANGE))

    def noise(self, rows_B: Tensor, *samples: int) -> Tensor:
        """Outside training it depends on the batch alone, so scores are the same each time and on any workers."""
        shape, like = (*samples, len(rows_B), self.size), self.head.weight
        if self.training:
            return torch.randn(shape, dtype=like.dtype, device=like.device)
        return torch.randn(shape, generator=torch.Generator().manual_seed(int(rows_B[0]))).to(like)

    def kl(self, posterior: Gaussian, schedule: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        """The true KL, and what the loss pays for it: annealed and with free bits, unless there is no schedule."""
        kl_Z = posterior.kl_Z()
        kl = kl_Z.sum(dim=-1)
        if not schedule:
            return kl, kl
        paid = kl_Z.clamp(min=self.free_bits / self.size).sum(dim=-1) if self.free_bits else kl
        return kl, schedule["kl_weight"] * paid


def importance_nll(nll_SB: Tensor, posterior: Gaussian, noise_SBZ: Tensor) -> Tensor:
    """An estimate of -log p(x) from -log p(x | z) at S samples. In the mean it is above the truth."""
    return math.log(len(nll_SB)) - (-nll_SB - posterior.log_ratio(noise_SBZ)).logsumexp(dim=0)


def active_units(posteriors: Gaussian) -> int:
    return int((posteriors.mean_Z.var(dim=0, correction=0) >= ACTIVE_VARIANCE).sum())


def mutual_information(posteriors: Gaussian, noise_BZ: Tensor) -> float:
    """Between a row and its z, when the rows given are all there are. So it cannot exceed the log of their number."""
    mean_BZ, log_variance_BZ, z_BZ = (x.double() for x in (*posteriors, posteriors.at(noise_BZ)))
    precision_BZ = (-log_variance_BZ).exp()
    constant_B = (mean_BZ.square() * precision_BZ + log_variance_BZ).sum(dim=1)
    total = 0.0
    for rows_N in torch.arange(len(z_BZ), device=z_BZ.device).split(max(1, PAIRS_AT_ONCE // len(z_BZ))):
        z_NZ = z_BZ[rows_N]
        log_q_NB = z_NZ @ (mean_BZ * precision_BZ).T - (z_NZ.square() @ precision_BZ.T + constant_B) / 2
        total += float(log_q_NB.log_softmax(dim=1).gather(1, rows_N[:, None]).sum())
    return total / len(z_BZ) + math.log(len(z_BZ))
