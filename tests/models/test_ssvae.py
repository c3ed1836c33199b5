"""L, U and J against their equations, one row, one label and one step at a time."""

import math

import pytest
import torch
from torch.distributions import Normal, kl_divergence
from torch.nn import functional as F

from support import ToyVocab, batch, network, tokens

ROWS, LABELS, CLASSES = [[4, 5, 6, 7, 8], [], [9, 1, 11]], [2, 0, 1], 3


def ssvae(**settings):
    task = {"objective": "ssvae", "width": 6, "latent": 2, "dropout": 0, "classification_weight": 1.5} | settings
    objective = network({"t": task}).objectives["t"]
    for parameter in objective.labels.values():
        parameter.data.normal_()
    return objective


def rows(copies=1):
    return batch(LABELS * copies, **dict.fromkeys(["source", "encoded", "target"], ROWS * copies))


def plain_L(objective, number, label):
    row, inner, labels = ROWS[number], objective.decoder.inner, objective.labels
    vector = objective.encoder(tokens([row]).content, torch.tensor([len(row) + 1])).vector_BD[0]
    mean, log_variance = (objective.latent.head(vector) + labels["latent"][label]).chunk(2)
    q = Normal(mean, (log_variance / 2).exp())
    z = mean + q.scale * objective.latent.noise(torch.arange(3))[number]
    state = list((objective.state(z) + labels["state"][label]).tanh().split(6))
    total, one_hot = kl_divergence(q, Normal(0, 1)).sum() + math.log(CLASSES), torch.eye(CLASSES)[label]
    for last, word in zip([ToyVocab.start, *row], [*row, ToyVocab.end], strict=True):
        x = inner.embedding(torch.tensor(last))
        for index, layer in enumerate(layer.ahead for layer in inner.layers):
            (hidden, cell), matrix = state[2 * index : 2 * index + 2], layer.input
            if objective.settings.conditioning == "input" and index == 0:
                x, matrix = torch.cat([x, one_hot]), torch.cat([matrix, labels["step"].T], dim=1)
            i, f, g, o = (matrix @ x + layer.hidden @ hidden + layer.input_bias + layer.hidden_bias).chunk(4)
            cell = f.sigmoid() * cell + i.sigmoid() * g.tanh()
            if objective.settings.conditioning == "cell":
                cell = cell + (one_hot @ labels["step"]).split(6)[index].tanh()
            state[2 * index : 2 * index + 2] = (x := o.sigmoid() * cell.tanh()), cell
        total = total - inner.output.log_probs(F.layer_norm(inner.readout(x), (6,)))[word]
    return total


def all_L(objective):
    return torch.stack([torch.stack([plain_L(objective, n, y) for y in range(CLASSES)]) for n in range(len(ROWS))])


@pytest.mark.parametrize("layers", [1, 2])
@pytest.mark.parametrize("conditioning", ["cell", "input", "plain"])
def test_J_and_its_gradient(conditioning, layers):
    objective = ssvae(conditioning=conditioning, layers=layers)
    L, log_q = all_L(objective), objective.classify(tokens(ROWS))
    U = (log_q.exp() * (L + log_q)).sum(1)
    # The census has 3 labelled rows and 9 others, for which these 3 stand.
    J = L[range(3), LABELS].sum() + 3 * U.sum() + 1.5 * 12 * -log_q[range(3), LABELS].mean()
    sums = objective.sums("labelled", rows(), {}) | objective.sums("unlabelled", rows(), {})
    torch.testing.assert_close([sums["L"], sums["U"]], [L[range(3), LABELS].sum(), U.sum()])
    loss = objective.loss({name: total / 3 for name, total in sums.items()})
    torch.testing.assert_close(loss, J / 12)
    mine, plain = (torch.autograd.grad(total, list(objective.parameters())) for total in (loss, J / 12))
    torch.testing.assert_close(mine, plain, atol=1e-5, rtol=1e-4)
    found = objective.diagnose(rows())
    torch.testing.assert_close(found["bound"], L[range(3), LABELS])
    assert found["decoder_accuracy"].tolist() == (L.argmin(1) == torch.tensor(LABELS)).tolist()


def test_at_the_best_q_U_is_minus_logsumexp_of_minus_L():
    objective = ssvae()
    L, before = all_L(objective), objective.sums("unlabelled", rows(), {})["U"]
    objective.classify = lambda _: (-L).log_softmax(1)
    torch.testing.assert_close(objective.sums("unlabelled", rows(), {})["U"], -(-L).logsumexp(1).sum())
    assert before > -(-L).logsumexp(1).sum() + 0.1


@pytest.mark.parametrize("draws", [2, 3])
def test_the_sampled_gradient_averages_to_the_enumerated_one(draws):
    objective, logits = ssvae(label_samples=draws), torch.randn(3, CLASSES, requires_grad=True)
    objective.latent.noise = lambda rows_B: torch.ones(len(rows_B), 2)

    def mean_and_gradient(estimator, copies):
        objective.estimator, objective.classify = estimator, lambda _: logits.log_softmax(1).repeat(copies, 1)
        U = objective.sums("unlabelled", rows(copies), {})["U"] / copies
        return U, *torch.autograd.grad(U, [logits, objective.labels["step"], objective.state.weight])

    exact, sampled, once = (mean_and_gradient(*how) for how in (("enumerate", 1), ("sample", 8000), ("sample", 1)))
    for mine, true, single in zip(sampled[1:], exact[1:], once[1:], strict=True):
        assert (mine - true).norm() < 0.04 * true.norm() < (single - true).norm()
    torch.testing.assert_close(sampled[0], exact[0], atol=0.05, rtol=0)


def test_labels_share_their_noise_and_their_dropout():
    objective = ssvae(dropout=0.5, keep=0.5, layers=2, sampled_softmax=2).train()
    twice = torch.tensor([[1] * 3, [1] * 3, [2] * 3])
    first, second = (objective.bounds(rows(), twice, torch.ones(3, 3), {}).L_SB for _ in range(2))
    torch.testing.assert_close(first[0], first[1])
    assert (first[0] != first[2]).all() and (first != second).all()
