"""Filling the gaps in texts by a beam search that holds their known tokens fixed (Bowman et al. 2016)."""

import math

import torch
from torch import Tensor

from .batch import Tokens
from .objectives.language_model import LanguageModel
from .objectives.sentence_vae import SentenceVae
from .parts.layers import reversed_words
from .search import Hypotheses, Prompt, Start, best_candidates

GAP = -1
ROUNDS, VAE_BEAM = 3, 5
LANGUAGE_MODEL_BEAM = ROUNDS * VAE_BEAM  # the same work


def impute(
    objective: SentenceVae | LanguageModel, ids_BT: Tensor, lengths_B: Tensor, allowed_V: Tensor, beam: int | None
) -> Tensor:
    """The rows, each closed by the end token, with an allowed token for every GAP.

    A VAE begins with unknown words in the gaps, and in each round decodes from the posterior mean of its last guess.
    """
    decoder, vocab = objective.decoder, objective.decoder.vocab

    def turned(ids_BT: Tensor) -> Tensor:
        return reversed_words(ids_BT, lengths_B) if objective.settings.backwards else ids_BT

    def search(start: Start, beam: int) -> Tensor:
        return turned(fill(Prompt.afresh(decoder, start, lengths_B, 0), turned(ids_BT), lengths_B, allowed_V, beam))

    if isinstance(objective, LanguageModel):
        return search(Start(state=()), beam or LANGUAGE_MODEL_BEAM)
    guess_BT = ids_BT.masked_fill(ids_BT == GAP, vocab.unknown)
    for _ in range(ROUNDS):
        guess = Tokens(torch.nn.functional.pad(guess_BT, (1, 0), value=vocab.start), lengths_B)
        guess_BT = search(objective.start(objective.embed(guess)), beam or VAE_BEAM)
    return guess_BT


def fill(prompt: Prompt, ids_BT: Tensor, lengths_B: Tensor, allowed_V: Tensor, beam: int) -> Tensor:
    """A hypothesis is scored on the known tokens too, so those after a gap help to choose what fills it."""
    hypotheses, rows, history_NT = Hypotheses([prompt]), len(ids_BT), prompt.first_B[:, None]
    scores_BK, rows_B = torch.zeros(rows, 1, device=ids_BT.device), torch.arange(rows, device=ids_BT.device)
    for step, known_B in enumerate(ids_BT.T):
        width, gap_B, known_B1 = scores_BK.shape[1], known_B == GAP, known_B.clamp(min=0)[:, None]
        log_probs_BKV = hypotheses.extend(history_NT[:, -1]).view(rows, width, -1)
        forced_BK = log_probs_BKV[rows_B, :, known_B1[:, 0]] * (step < lengths_B)[:, None]
        if not gap_B.any():
            scores_BK, token_BK = scores_BK + forced_BK, known_B1.expand(-1, width)
        else:
            log_probs_BKV.masked_fill_(~(allowed_V & gap_B[:, None, None]), -math.inf)
            log_probs_BKV[rows_B[~gap_B], :, known_B[~gap_B]] = forced_BK[~gap_B]
            scores_BK, parent_BK, token_BK = best_candidates(scores_BK, log_probs_BKV, beam)
            parent_N = (rows_B[:, None] * width + parent_BK).flatten()
            hypotheses.keep(parent_N, None)
            history_NT = history_NT[parent_N]
        history_NT = torch.cat([history_NT, token_BK.reshape(-1, 1)], dim=1)
    return history_NT.view(*scores_BK.shape, -1)[rows_B, scores_BK.argmax(dim=1), 1:]
