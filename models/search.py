"""Batched beam search."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from .parts.base import Decoder, Memory, State


@dataclass(frozen=True)
class Start:
    """What a decoder is given for each row."""

    state: State
    step_BE: Tensor | None = None
    memory: Memory | None = None


def beam_search(
    decoder: Decoder, start: Start, first_B: Tensor, limits_B: Tensor, *, beam: int, length_penalty: float
) -> list[list[int]]:
    """Each row's best continuation of `first_B`: at most `limits_B` tokens, without the end token.

    A hypothesis is finished when its end token ranks among the row's `beam` best candidates, and scores its
    log-probability over length ** length_penalty. A row leaves the batch once `beam` hypotheses have finished and
    no live one, scored at its present length, beats the best of them; or once no live one ever could. So beam 1 is
    greedy, and rows do not affect one another.
    """
    vocab, device = decoder.vocab, first_B.device
    rows_B = torch.arange(len(first_B), device=device)
    best_B = torch.full((len(first_B),), -math.inf, device=device)
    finished_B = torch.zeros_like(rows_B)
    results: list[list[int]] = [[] for _ in range(len(first_B))]
    # Every row begins with one hypothesis, and widens to `beam` as candidates allow.
    scores_BK = torch.zeros(len(first_B), 1, device=device)
    history_NT, state, step_NE, memory = first_B[:, None], start.state, start.step_BE, start.memory

    while len(rows_B):
        (rows, width), length = scores_BK.shape, history_NT.shape[1]
        features_N1E, state = decoder(history_NT[:, -1:], state, step_NE, memory)
        log_probs_BKV = decoder.output.log_probs(features_N1E[:, 0]).view(rows, width, -1)
        ended_BK = scores_BK + log_probs_BKV[..., vocab.end]
        log_probs_BKV[..., [vocab.pad, vocab.start, vocab.end]] = -math.inf
        scores_BK, parent_BK, token_BK = _best_candidates(scores_BK, log_probs_BKV, beam)

        at_limit_B = limits_B < length
        rivals_BK = torch.cat([scores_BK, ended_BK], dim=1)
        ending_B = ((rivals_BK[:, None] > ended_BK[..., None]).sum(dim=2) < beam).sum(dim=1)
        finished_B = finished_B + ending_B
        ended_B, which_B = ended_BK.max(dim=1)
        ended_B = ended_B / length**length_penalty
        improved_B = ((ending_B > 0) | at_limit_B) & (ended_B > best_B)
        offsets_B = torch.arange(rows, device=device) * width
        finished = history_NT[(offsets_B + which_B)[improved_B], 1:].tolist()
        for row, ids in zip(rows_B[improved_B].tolist(), finished, strict=True):
            results[row] = ids
        best_B = torch.where(improved_B, ended_B, best_B)

        horizon_B = torch.where(finished_B < beam, limits_B + 1, length)
        live_B = (scores_BK[:, 0] / horizon_B**length_penalty > best_B) & ~at_limit_B
        parent_N = (offsets_B[:, None] + parent_BK)[live_B].flatten()
        history_NT = torch.cat([history_NT[parent_N], token_BK[live_B].view(-1, 1)], dim=1)
        state = tuple(tensor[parent_N] for tensor in state)
        step_NE = None if step_NE is None else step_NE[parent_N]
        if not live_B.all():
            by_row = rows_B, best_B, finished_B, limits_B, scores_BK
            rows_B, best_B, finished_B, limits_B, scores_BK = (tensor[live_B] for tensor in by_row)
            memory = None if memory is None else Memory(*(tensor[live_B] for tensor in memory))
    return results


def _best_candidates(scores_BK: Tensor, log_probs_BKV: Tensor, beam: int) -> tuple[Tensor, Tensor, Tensor]:
    """The scores, parent hypotheses and tokens of each row's best extensions, best first."""
    each = min(beam, log_probs_BKV.shape[-1])
    top_BKK, tokens_BKK = log_probs_BKV.topk(each, dim=-1)
    candidates = (scores_BK[..., None] + top_BKK).flatten(1)
    scores_BK, index_BK = candidates.topk(min(beam, candidates.shape[1]), dim=1)
    return scores_BK, index_BK // each, tokens_BKK.flatten(1).gather(1, index_BK)
