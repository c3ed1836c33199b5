"""The classifier and Skip-Thought against their equations, one row at a time."""

import pytest
import torch
from torch.nn import functional as F

from seqloom.models.batch import Numbers
from support import TRANSFORMER, ToyVocab, batch, network, tokens

ROWS, LABELS = [[4, 5, 6, 7, 8, 9, 10], [7], [9, 4, 5, 11]], [2, 0, 1]
POOL = {"last": lambda states: states[-1], "mean": lambda states: states.mean(0), "max": lambda states: states.amax(0)}


def classifier(part=None, **settings):
    task = {"objective": "classifier", "encoder": "p", "word_dropout": 0, "head_dropout": 0} | settings
    return network({"t": task}, {"p": {"width": 8, "dropout": 0} | (part or {})}).objectives["t"].train()


def states_of(objective, row):
    return objective.encoder(tokens([row]).content, torch.tensor([len(row) + 1])).memory.states_BSD[0]


@pytest.mark.parametrize("linear_gain", [False, True])
@pytest.mark.parametrize("pooling", POOL)
@pytest.mark.parametrize("part", [{}, TRANSFORMER | {"bidirectional": False}])
def test_the_loss_is_the_cross_entropy_of_the_pooled_states(part, pooling, linear_gain):
    objective, expected = classifier(part, pooling=pooling, linear_gain=linear_gain, head_width=5), []
    for row, label in zip(ROWS, LABELS, strict=True):
        states = states_of(objective, row)
        losses = [-objective.head(POOL[pooling](states[: t + 1])).log_softmax(0)[label] for t in range(len(states))]
        gains = torch.linspace(0, 1, len(states))
        expected.append(torch.stack(losses) @ gains / gains.sum() if linear_gain else losses[-1])
    torch.testing.assert_close(objective.sums("rows", batch(LABELS, source=ROWS), {})["loss"], torch.stack(expected))


@pytest.mark.parametrize("pooling", POOL)
@pytest.mark.parametrize("part", [{"layers": 2}, {"kind": "gru"}])
def test_truncation_limits_the_gradient_and_not_the_input(part, pooling):
    rows, found = [[4, 5, 6, 7, 8], [9], [10, 11, 7]], {}
    for steps in None, 3:
        objective = classifier(part, pooling=pooling, backprop_tokens=steps)
        (losses := objective.sums("rows", batch(LABELS, source=rows), {})["loss"]).sum().backward()
        found[steps] = losses, objective.encoder.embedding.weight.grad
    torch.testing.assert_close(found[3][0], found[None][0])
    assert found[None][1][4:].any(dim=1).all()
    assert not found[3][1][[4, 5, 6, 10]].any()
    torch.testing.assert_close(found[3][1][[7, 8, 9, 11]], found[None][1][[7, 8, 9, 11]])


def test_word_dropout_blanks_words_in_training_only():
    objective, seen = classifier(word_dropout=0.3), []
    objective.encoder.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    source = tokens([[5] * 2000, [5]])
    objective.embed(source), objective.eval().embed(source)
    assert (seen[0][0] == ToyVocab.unknown).float().mean() == pytest.approx(0.3, abs=0.04)
    assert torch.equal(seen[0][1, 1:], source.content[1, 1:]) and torch.equal(seen[1], source.content)


def test_a_classifier_reads_vectors_too():
    objective = network({"t": {"objective": "classifier", "source": "projection", "width": 8}}).objectives["t"]
    probabilities = objective.classify(Numbers(torch.randn(4, 5), torch.full((4,), 16))).exp()
    torch.testing.assert_close(probabilities.sum(dim=1), torch.ones(4))


def conditional_gru_nll(thinker, side, s, row):
    cell, size = thinker.cells[side].ahead, thinker.embedding.weight.shape[1]
    (w_r, w_u, w), (c_r, c_u, c) = cell.input[:, :size].chunk(3), cell.input[:, size:].chunk(3)
    (u_r, u_u, u), (b_r, b_u, b), (d_r, d_u, d) = (x.chunk(3) for x in (cell.hidden, cell.input_bias, cell.hidden_bias))
    h, nll = torch.zeros(len(u)), 0
    for last, word in zip([ToyVocab.start, *row], [*row, ToyVocab.end], strict=True):
        x = thinker.embedding(torch.tensor(last))
        reset = torch.sigmoid(w_r @ x + u_r @ h + c_r @ s + b_r + d_r)
        keep = torch.sigmoid(w_u @ x + u_u @ h + c_u @ s + b_u + d_u)
        h = keep * h + (1 - keep) * torch.tanh(w @ x + reset * (u @ h + d) + c @ s + b)
        features = F.layer_norm(thinker.readout(h), (size,))
        nll = nll - (thinker.output.table.weight @ features + thinker.output.bias).log_softmax(0)[word]
    return nll


@pytest.mark.parametrize(("variant", "directions"), [("uni", [False]), ("bi", [True]), ("combined", [False, True])])
def test_skip_thought_follows_the_conditional_gru(variant, directions):
    task = {"objective": "skip_thought", "variant": variant, "width": 8, "embedding_width": 6}
    objective, around = network({"t": task}).objectives["t"], {"previous": ROWS[::-1], "next": [[5], [6, 6], []]}
    expected = torch.zeros(3)
    for thinker in objective.thinkers:
        for number, row in enumerate(ROWS):
            s = thinker.think(tokens([row]))[0]
            expected[number] += sum(
                conditional_gru_nll(thinker, side, s, rows[number]) for side, rows in around.items()
            )
    sums = objective.sums("rows", batch(source=ROWS, **around), {})
    torch.testing.assert_close(sums["nll"], expected / len(directions))
    torch.testing.assert_close(sums["loss"], sums["nll"].sum())
    assert [thinker.encoder.settings.bidirectional for thinker in objective.thinkers] == directions
    assert objective.embed(tokens(ROWS)).shape == (3, 8 * len(directions))
