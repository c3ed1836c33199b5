"""The Gaussian latent and NVDM against independent sums."""

import math
from itertools import combinations

import numpy as np
import pytest
import torch
from torch.distributions import Normal, kl_divergence

from seqloom.models.batch import Batch, Documents
from seqloom.models.coherence import cooccurrences, npmi
from seqloom.models.latent import Gaussian, Latent, active_units, mutual_information
from seqloom.models.settings.latent import Variational
from support import ToyVocab, network, tokens

ROWS = [[4, 5, 5, 6, 5], [7], [9, 4, 1, 11, 11, 8]]
VARIANTS = ["gaussian", "gsm", "prodlda"]


def normal(posterior):
    return Normal(posterior.mean_Z, (posterior.log_variance_Z / 2).exp())


def test_the_kl_and_the_density_ratio_are_those_of_torch_distributions():
    posterior, noise = Gaussian(*torch.randn(2, 5, 3) * 2), torch.randn(5, 3)
    torch.testing.assert_close(posterior.kl_Z(), kl_divergence(normal(posterior), Normal(0, 1)))
    z = posterior.at(noise)
    torch.testing.assert_close(
        posterior.log_ratio(noise), (normal(posterior).log_prob(z) - Normal(0, 1).log_prob(z)).sum(1)
    )


def test_free_bits_and_annealing_change_the_loss_and_not_the_score():
    latent, mean = Latent(1, Variational(latent=2, free_bits=2)), torch.tensor([[1.0, 2.0]], requires_grad=True)
    posterior = Gaussian(mean, torch.zeros(1, 2))  # KLs of 0.5 and 2
    kl, paid = latent.kl(posterior, {"kl_weight": torch.tensor(0.5)})
    assert (kl.item(), paid.item(), latent.kl(posterior, {})[1].item()) == (2.5, 1.5, 2.5)
    assert torch.autograd.grad(paid, mean)[0].tolist() == [[0, 1]]


def test_active_units_and_mutual_information_of_known_codes():
    means = torch.stack([torch.arange(2000) % 4 * 30.0, torch.full([2000], 3.0)], dim=1)  # four codes, far apart
    posteriors, noise = Gaussian(means, torch.zeros(2000, 2)), torch.randn(2000, 2)
    assert (active_units(posteriors), mutual_information(posteriors, noise)) == (1, pytest.approx(math.log(4)))
    channel = Gaussian(torch.randn(4000, 1), torch.full([4000, 1], math.log(0.25)))
    assert mutual_information(channel, torch.randn(4000, 1)) == pytest.approx(math.log(1 + 4) / 2, abs=0.04)


def documents(rows):
    ids = np.array([number for row in rows for number in row], np.uint32)
    return Batch({"source": Documents(ids, np.cumsum([0, *map(len, rows)]))}, torch.arange(len(rows)))


def nvdm(**settings):
    objective = network({"t": {"objective": "nvdm", "width": 6, "latent": 3} | settings}).objectives["t"]
    objective.begin([documents(ROWS)], None)
    for parameter in objective.parameters():
        parameter.data.normal_(std=0.2)
    return objective


def word_log_probs(objective, z):
    decoder, variant = objective.decoder, objective.settings.variant
    bias, weight = decoder.bias + objective.background_V, decoder.weight.T
    if variant == "gsm":
        return ((2 * decoder.mix(z)).softmax(-1) @ (10 * weight + bias).softmax(-1)).clamp(min=1e-30).log()
    if variant == "prodlda":
        z, weight = (z / math.sqrt(2)).softmax(-1), (weight - weight.mean(0)) / weight.std(0, correction=0)
    return (z @ weight * decoder.gain + bias).log_softmax(-1)


def dense(rows):
    counts = torch.stack([torch.bincount(torch.tensor(row), minlength=ToyVocab.size) for row in rows]).float()
    return counts.index_fill(1, torch.tensor(ToyVocab.unknown), 0)


def dense_posterior(objective, counts):
    words, rest = counts.sum(1, keepdim=True), objective.encoder.perceptron
    hidden = counts / words.sqrt() @ objective.encoder.table.weight + rest.bias + rest.length * (words.log() - 4)
    return Gaussian(*objective.latent.head(hidden.tanh()).chunk(2, 1))


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_bound_its_gradient_and_both_perplexities_are_those_of_dense_counts(variant):
    objective, counts = nvdm(variant=variant, samples=4), dense(ROWS)
    posterior = dense_posterior(objective, counts)
    z = posterior.at(objective.latent.noise(torch.arange(3), 4))
    bound = kl_divergence(normal(posterior), Normal(0, 1)).sum(1) - (word_log_probs(objective, z) * counts).sum(2).mean(
        0
    )
    sums = objective.sums("rows", documents(ROWS), {})
    torch.testing.assert_close(sums["loss"], bound)
    mine, plain = (torch.autograd.grad(loss.sum(), list(objective.parameters())) for loss in (sums["loss"], bound))
    torch.testing.assert_close(mine, plain, atol=1e-4, rtol=1e-4)
    scores = objective.metrics({name: values.mean().item() for name, values in sums.items()})
    assert scores["perplexity"] == pytest.approx((bound / counts.sum(1)).mean().exp().item(), rel=1e-5)
    assert scores["corpus_perplexity"] == pytest.approx((bound.sum() / counts.sum()).exp().item(), rel=1e-5)


@pytest.mark.parametrize("variant", ["gaussian", "gsm"])
def test_the_bound_lies_below_the_likelihood_by_the_kl_to_the_true_posterior(variant):
    objective, counts, z = nvdm(variant=variant, latent=1, samples=200), dense(ROWS), torch.linspace(-9, 9, 9001)
    log_joint = counts @ word_log_probs(objective, z[:, None]).T + Normal(0, 1).log_prob(z)
    likelihood = log_joint.logsumexp(1) + math.log(18 / 9000)
    log_q = normal(dense_posterior(objective, counts)).log_prob(z).log_softmax(1)
    gap = (log_q.exp() * (log_q - log_joint.log_softmax(1))).sum(1)
    elbo = -objective.sums("rows", documents(ROWS * 250), {})["bound"].view(250, 3).mean(0)
    assert (elbo < likelihood).all()
    torch.testing.assert_close(likelihood - elbo, gap, atol=0.02, rtol=0.02)


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("rows", [[[], [1, 1], [4]], [[], [1]]])
def test_a_row_with_no_known_word_adds_nothing(variant, rows):
    objective = nvdm(variant=variant).train()
    sums = objective.sums("rows", documents(rows), {"kl_weight": torch.tensor(1.0)})
    assert not any(values[:2].any() for values in sums.values())
    sums["loss"].sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in objective.parameters())
    assert not objective.embed(documents(rows).fields["source"])[:2].any()


def test_scoring_in_pieces_changes_nothing(monkeypatch):
    objective, rows = nvdm(samples=2), documents([*ROWS, []] * 10)
    whole = objective.sums("rows", rows, {})
    monkeypatch.setattr("seqloom.models.parts.topics.CHUNK_LOGITS_CPU", 1)
    torch.testing.assert_close(objective.sums("rows", rows, {}), whole)


def test_training_discounts_long_rows():
    sums = nvdm(word_dropout=0).train().sums("rows", documents(ROWS), {"kl_weight": torch.tensor(1.0)})
    torch.testing.assert_close(sums["loss"], sums["bound"] / torch.tensor([5, 1, 5]).sqrt())


def test_other_tasks_read_the_same_bags_from_padded_rows():
    objective, padded = nvdm(layers=2, embedding_width=4), tokens(ROWS)
    expected = objective.encoder.read(objective.bags(documents(ROWS).fields["source"]))
    torch.testing.assert_close(objective.encoder(padded.content, padded.lengths_B).vector_BD, expected)


def test_turning_the_axes_finds_topics_that_were_blended():
    objective, true = nvdm(latent=2), torch.zeros(ToyVocab.size, 2)
    objective.documents_V[4:], true[[4, 5], 0], true[[8, 9], 1] = 1, 2, 1
    objective.decoder.weight.data = true @ torch.tensor([[-0.6, 0.8], [0.8, 0.6]])
    topics = objective.topics()
    assert list(map(sorted, objective.top_words(topics, 2)[1].tolist())) == [[4, 5], [8, 9]]
    assert objective.topics_of(torch.tensor([[-0.6, 0.8], [0.8, 0.6]]), topics).argmax(1).tolist() == [0, 1]


def test_npmi_is_the_mean_over_pairs_of_the_best_five_and_of_all():
    rows = [np.random.default_rng(n).integers(4, 11, 4).tolist() for n in range(30)] + [[11]]
    ids = torch.tensor([[4, 5, 6, 7, 8, 9, 10], [11, 10, 9, 8, 7, 6, 5]])

    def pair(a, b):
        both, one, other = (np.mean([words <= set(row) for row in rows]) for words in ({a, b}, {a}, {b}))
        return math.log(both / one / other) / -math.log(both) if both else -1

    expected = [np.mean([np.mean([pair(*p) for p in combinations(t[:n], 2)]) for n in (5, 10)]) for t in ids.tolist()]
    found = npmi(cooccurrences(ids, nvdm().bags(documents(rows).fields["source"])), len(rows))
    assert found.tolist() == pytest.approx(expected)
