"""Batched beam search and sampling, by one decoder or by an ensemble."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress, count

import torch
from torch import Tensor

from .parts.base import Decoder, Memory, State
from .settings.search import Search
from .settings.sequences import SequenceTask
from .settings.tasks import TaskSettings


@dataclass(frozen=True)
class Start:
    """What a decoder is given for each row."""

    state: State
    step_BE: Tensor | None = None
    memory: Memory | None = None


@dataclass(frozen=True)
class Prompt:
    """A batch that is ready to be decoded: at most `limits_B` tokens are to follow `first_B`."""

    decoder: Decoder
    start: Start
    first_B: Tensor
    limits_B: Tensor
    given: list[list[int]] | None = None
    """What each output begins with."""

    @classmethod
    def afresh(cls, decoder: Decoder, start: Start, like_B: Tensor, limit: int) -> "Prompt":
        """For whole texts, one for each row of `like_B`."""
        first_B = torch.full((len(like_B),), decoder.vocab.start, device=like_B.device)
        return cls(decoder, start, first_B, torch.full_like(first_B, limit))


class Hypotheses:
    """The decoders' side of a search. An ensemble predicts by the mean of its members' probabilities."""

    def __init__(self, prompts: Sequence[Prompt]) -> None:
        self.decoders, self.starts = [p.decoder for p in prompts], [p.start for p in prompts]

    def extend(self, tokens_N: Tensor) -> Tensor:
        """Give each hypothesis its next token, and return the log-probabilities of the one after."""
        each = []
        for index, (decoder, start) in enumerate(zip(self.decoders, self.starts, strict=True)):
            features_N1E, state = decoder(tokens_N[:, None], start.state, start.step_BE, start.memory)
            self.starts[index] = Start(state, start.step_BE, start.memory)
            each.append(decoder.output.log_probs(features_N1E[:, 0]))
        return each[0] if len(each) == 1 else torch.stack(each).logsumexp(dim=0) - math.log(len(each))

    def keep(self, parents_N: Tensor, live_B: Tensor | None) -> None:
        """Go on with copies of those hypotheses, which belong to the live rows; None means that all rows live."""
        for index, start in enumerate(self.starts):
            memory = start.memory
            self.starts[index] = Start(
                tuple(tensor.index_select(0, parents_N) for tensor in start.state),
                None if start.step_BE is None else start.step_BE[parents_N],
                memory if memory is None or live_B is None else Memory(*(tensor[live_B] for tensor in memory)),
            )


def generate(
    prompts: Sequence[Prompt], task: TaskSettings, search: Search, seeds: Sequence[int] = ()
) -> list[list[int]]:
    """Each row's output. There is a prompt for each member of the ensemble, and a seed for each sampled row."""
    if search.samples:
        found = sample(prompts, seeds, temperature=search.temperature or 1, top_k=search.top_k, top_p=search.top_p or 1)
    else:
        beam, length_penalty = (task.beam, task.length_penalty) if isinstance(task, SequenceTask) else (1, 1)
        found = beam_search(prompts, beam=search.beam or beam, length_penalty=length_penalty)
    found = [given + ids for given, ids in zip(prompts[0].given or [[]] * len(found), found, strict=True)]
    return [ids[::-1] for ids in found] if task.backwards else found


def beam_search(prompts: Sequence[Prompt], *, beam: int, length_penalty: float) -> list[list[int]]:
    """Each row's best continuation, without the end token.

    A hypothesis is finished when its end token ranks among the row's `beam` best candidates, and scores its
    log-probability over length ** length_penalty. A row leaves the batch once `beam` hypotheses have finished and
    no live one, scored at its present length, beats the best of them; or once no live one ever could. So beam 1 is
    greedy, and rows do not affect one another.
    """
    hypotheses, vocab, first_B, limits_B = Hypotheses(prompts), prompts[0].decoder.vocab, *_bounds(prompts)
    device = first_B.device
    rows_B = torch.arange(len(first_B), device=device)
    best_B = torch.full((len(first_B),), -math.inf, device=device)
    finished_B = torch.zeros_like(rows_B)
    results: list[list[int]] = [[] for _ in range(len(first_B))]
    # Every row begins with one hypothesis, and widens to `beam` as candidates allow.
    scores_BK, history_NT = torch.zeros(len(first_B), 1, device=device), first_B[:, None]

    while len(rows_B):
        (rows, width), length = scores_BK.shape, history_NT.shape[1]
        log_probs_BKV = hypotheses.extend(history_NT[:, -1]).view(rows, width, -1)
        ended_BK = scores_BK + log_probs_BKV[..., vocab.end]
        log_probs_BKV[..., [vocab.pad, vocab.start, vocab.end]] = -math.inf
        scores_BK, parent_BK, token_BK = best_candidates(scores_BK, log_probs_BKV, beam)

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
        hypotheses.keep(parent_N, None if (all_live := live_B.all()) else live_B)
        if not all_live:
            by_row = rows_B, best_B, finished_B, limits_B, scores_BK
            rows_B, best_B, finished_B, limits_B, scores_BK = (tensor[live_B] for tensor in by_row)
    return results


def _bounds(prompts: Sequence[Prompt]) -> tuple[Tensor, Tensor]:
    return prompts[0].first_B, torch.stack([prompt.limits_B for prompt in prompts]).amax(dim=0)


def best_candidates(scores_BK: Tensor, log_probs_BKV: Tensor, beam: int) -> tuple[Tensor, Tensor, Tensor]:
    """The scores, parent hypotheses and tokens of each row's best extensions, best first."""
    each = min(beam, log_probs_BKV.shape[-1])
    top_BKK, tokens_BKK = log_probs_BKV.topk(each, dim=-1)
    candidates = (scores_BK[..., None] + top_BKK).flatten(1)
    scores_BK, index_BK = candidates.topk(min(beam, candidates.shape[1]), dim=1)
    return scores_BK, index_BK // each, tokens_BKK.flatten(1).gather(1, index_BK)


def sample(
    prompts: Sequence[Prompt], seeds: Sequence[int], *, temperature: float, top_k: int | None, top_p: float
) -> list[list[int]]:
    """A random continuation of each row, without the end token. It depends on the row's own seed alone."""
    hypotheses, vocab, tokens_B, limits_B = Hypotheses(prompts), prompts[0].decoder.vocab, *_bounds(prompts)
    draws = {row: random.Random(seed).random for row, seed in enumerate(seeds)}
    results: list[list[int]] = [[] for _ in seeds]
    for length in count():
        log_probs_BV = hypotheses.extend(tokens_B)
        log_probs_BV[:, [vocab.pad, vocab.start]] = -math.inf
        logits_BV = (log_probs_BV - log_probs_BV.amax(dim=1, keepdim=True)).double() / temperature
        edges_BV = _likeliest(logits_BV.softmax(dim=1), top_k, top_p).cumsum(dim=1)
        points_B1 = edges_BV.new_tensor([[1 - draw()] for draw in draws.values()]) * edges_BV[:, -1:]
        tokens_B = torch.searchsorted(edges_BV, points_B1)[:, 0]
        live_B = (tokens_B != vocab.end) & (limits_B > length)
        draws = dict(compress(draws.items(), live_B.tolist()))
        if not draws:
            break
        if len(draws) < len(live_B):
            hypotheses.keep(live_B.nonzero()[:, 0], live_B)
            tokens_B, limits_B = tokens_B[live_B], limits_B[live_B]
        for row, token in zip(draws, tokens_B.tolist(), strict=True):
            results[row].append(token)
    return results


def _likeliest(probs_BV: Tensor, top_k: int | None, top_p: float) -> Tensor:
    """Zero for all but the `top_k` likeliest tokens; and of those, all but the fewest that hold `top_p` of them."""
    if top_k is None and top_p == 1:
        return probs_BV
    top_BK, tokens_BK = probs_BV.topk(min(top_k or probs_BV.shape[1], probs_BV.shape[1]), dim=1)
    total_BK = top_BK.cumsum(dim=1)
    return torch.zeros_like(probs_BV).scatter_(1, tokens_BK, top_BK * (total_BK - top_BK < top_p * total_BK[:, -1:]))
