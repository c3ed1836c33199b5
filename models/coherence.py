"""How good topics are, judged by their best words. K: topics. W: each one's words, best first."""

import torch
from torch import Tensor

from .bags import Bags

LIST_LENGTHS = 5, 10


def cooccurrences(ids_KW: Tensor, bags: Bags) -> Tensor:
    """In how many rows two of a topic's words both occur, as K x W x W."""
    ids_U, places_KW = ids_KW.unique(return_inverse=True)
    places_N = torch.searchsorted(ids_U, bags.ids_N).clamp(max=len(ids_U) - 1)
    wanted_N = ids_U[places_N] == bags.ids_N
    present_UB = torch.zeros(len(ids_U), len(bags.words_B), device=ids_U.device)
    present_UB[places_N[wanted_N], bags.rows_N[wanted_N]] = 1
    present_KWB = present_UB[places_KW]
    return (present_KWB @ present_KWB.transpose(1, 2)).double()


def npmi(together_KWW: Tensor, rows: int) -> Tensor:
    """For each topic. A pair that never meets scores -1, and one that is in every row 0."""
    joint_KWW = together_KWW / rows
    alone_KW = joint_KWW.diagonal(dim1=1, dim2=2)
    scores_KWW = (joint_KWW / alone_KW[:, None] / alone_KW[..., None]).log() / -joint_KWW.log()
    scores_KWW = scores_KWW.masked_fill(joint_KWW == 0, -1).masked_fill(joint_KWW == 1, 0).triu(1)
    lengths = [min(length, alone_KW.shape[1]) for length in LIST_LENGTHS]
    return torch.stack([scores_KWW[:, :n, :n].sum(dim=(1, 2)) / max(1, n * (n - 1) // 2) for n in lengths]).mean(dim=0)


def diversity(ids_KW: Tensor) -> float:
    return len(ids_KW.unique()) / ids_KW.numel()
