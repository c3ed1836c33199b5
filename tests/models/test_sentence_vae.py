"""The sentence VAE and imputation against sums over a grid of z, and over every way to fill the gaps."""

import math
from itertools import product

import pytest
import torch
from torch.distributions import Normal, kl_divergence

from seqloom.models.imputation import GAP, impute
from seqloom.models.search import Start
from support import TRANSFORMER, ToyVocab, batch, network, tokens

ROWS = [[4, 5, 6, 7, 8], [], [9, 1, 11]]
SMALL = {"width": 8, "dropout": 0}


def vae(**settings):
    objective = network({"t": {"objective": "sentence_vae", "latent": 1} | SMALL | settings}).objectives["t"]
    objective.latent.head.weight.data.normal_(std=0.1)
    objective.latent.head.bias.data = torch.tensor([0.7, 0.8])  # wide, so that importance weights have a variance
    return objective.requires_grad_(False)


def log_likelihood(decoder, start, row):
    """A step at a time, as generation goes."""
    state, total, count = start.state, 0, len(start.state[0]) if start.state else 1
    for last, word in zip([ToyVocab.start, *row], [*row, ToyVocab.end], strict=True):
        features, state = decoder(torch.full((count, 1), last), state, start.step_BE)
        total = total + decoder.output.log_probs(features[:, 0])[:, word]
    return total


@pytest.mark.parametrize("settings", [{}, {"keep": 0}, {"keep": 0.5, "feed_vector": False, "kind": "gru"}, TRANSFORMER])
def test_the_bound_and_the_weighted_estimate_against_the_integral(settings):
    objective, z = vae(importance_samples=4000, **settings), torch.linspace(-8, 8, 801)
    given = torch.stack([log_likelihood(objective.decoder, objective.start(z[:, None]), row) for row in ROWS])
    nll = -(given + Normal(0, 1).log_prob(z)).logsumexp(1) - math.log(16 / 800)
    mean, log_variance = objective.posterior(tokens(ROWS))
    q = Normal(mean, (log_variance / 2).exp())
    kl = kl_divergence(q, Normal(0, 1))[:, 0]
    bound = kl - (q.log_prob(z).softmax(1) * given).sum(1)

    sums = objective.sums("rows", batch(source=ROWS * 2000, target=ROWS * 2000), {})
    torch.testing.assert_close(sums["bound"].view(-1, 3).mean(0), bound, atol=0.08, rtol=0)
    torch.testing.assert_close(sums["kl"][:3], kl)
    torch.testing.assert_close(sums["loss"], sums["bound"].sum())
    assert (bound > nll + 0.02).all()
    estimate = objective.costly_sums(batch(source=ROWS, target=ROWS))["nll"]
    assert ((estimate - nll).abs() < (bound - nll) / 2).all()


@pytest.mark.parametrize(("keep", "training", "scoring"), [(1, 0, 0), (0.6, 0.4, 0), (0, 1, 1)])
def test_word_dropout_is_for_training_unless_the_decoder_is_inputless(keep, training, scoring):
    objective, seen = vae(keep=keep), []
    getattr(objective.decoder, "inner", objective.decoder).register_forward_pre_hook(lambda _, x: seen.append(x[0]))
    for mode in True, False:
        objective.train(mode).sums("rows", batch(source=[[5] * 1000], target=[[5] * 1000]), {})
    assert [ids[0, 0] for ids in seen] == [ToyVocab.start] * 2
    blanked = [(ids[0, 1:] == ToyVocab.unknown).float().mean() for ids in seen]
    assert blanked == [pytest.approx(training, abs=0.05), scoring]


@pytest.mark.parametrize("right_to_left", [False, True])
@pytest.mark.parametrize("kind", ["language_model", "sentence_vae"])
@pytest.mark.parametrize("part", [SMALL, TRANSFORMER])
def test_a_wide_beam_finds_the_likeliest_words_wherever_the_gaps_are(part, kind, right_to_left):
    task = {"objective": kind, "right_to_left": right_to_left} | part
    objective, allowed = network({"t": task}).objectives["t"].requires_grad_(False), [4, 6, 7, 10]
    templates = [[GAP, 5, GAP, 9, 8], [11, GAP], [4, 4], [GAP, GAP, 5]]

    def best(template, start):
        fillings = product(*(allowed if word == GAP else [word] for word in template))
        return max(
            map(list, fillings),
            key=lambda row: log_likelihood(objective.decoder, start, row[:: -1 if right_to_left else 1]),
        )

    def expected(template):
        if kind == "language_model":
            return best(template, Start(state=()))
        guess = [ToyVocab.unknown if word == GAP else word for word in template]
        for _ in range(3):
            guess = best(template, objective.start(objective.embed(tokens([guess]))))
        return guess

    given = tokens(templates)
    found = impute(objective, given.content, given.lengths_B, torch.isin(torch.arange(12), torch.tensor(allowed)), 16)
    assert found.tolist() == tokens(list(map(expected, templates))).content.tolist()
