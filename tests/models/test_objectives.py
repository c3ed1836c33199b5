import pytest
import torch
from torch.nn import functional as F

from seqloom.models.objectives.autoencoder import add_noise
from seqloom.models.settings.sequences import NoiseSettings
from support import ToyVocab, batch, network, same_bits, tokens

SOURCES = [[4, 5, 6, 7], [8], [9, 10]]
TARGETS = [[5], [6, 7, 8, 9, 10], []]


def plain_lstm(weights, part, table, ids, state=None):
    """One unpadded row through one LSTM layer, a step at a time, from the stored tensors alone."""
    w = {key: weights[f"parts.{part}.layers.0.ahead.{key}"] for key in ("input", "hidden", "input_bias", "hidden_bias")}
    h, c = state or (torch.zeros(8), torch.zeros(8))
    states = []
    for x in weights[f"tables.{table}.weight"][ids] * 8**0.25:
        i, f, g, o = (w["input"] @ x + w["input_bias"] + w["hidden"] @ h + w["hidden_bias"]).chunk(4)
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        h = o.sigmoid() * c.tanh()
        states.append(h)
    return torch.stack(states), (h, c)


def plain_loss(weights, encoder, source, target, *, attend, smoothing):
    memory, state = plain_lstm(weights, encoder, f"{encoder}.embedding", [*source, 3]) if encoder else (None, None)
    hidden, _ = plain_lstm(weights, "d", "d.embedding", [2, *target], state)
    w = {key.removeprefix("parts.d."): value for key, value in weights.items()}
    features = hidden @ w["readout.weight"].T + w["readout.bias"]
    if attend:
        context = (hidden @ w["attention.query.weight"].T @ memory.T).softmax(dim=1) @ memory
        features = features + context @ w["attention.context.weight"].T
    logits = F.layer_norm(features, [8]) @ weights["tables.d.embedding.weight"].T + w["output.bias"]
    return F.cross_entropy(logits, torch.tensor([*target, 3]), label_smoothing=smoothing, reduction="sum")


@pytest.mark.parametrize(
    ("task", "encoder", "attend"),
    [
        ({"objective": "seq2seq", "target": "t", "encoder": "e"}, "e", True),
        ({"objective": "autoencoder", "encoder": "e"}, "e", False),
        ({"objective": "autoencoder"}, "d", False),
        ({"objective": "language_model"}, None, False),
    ],
)
def test_each_objective_matches_a_calculation_by_hand(task, encoder, attend):
    parts = {"e": {"width": 8}, "d": {"width": 8, "attention": True}}
    built = network({"t": task | {"decoder": "d", "label_smoothing": 0.1}}, parts)
    weights = built.tensors()
    for tensor in weights.values():
        torch.nn.init.normal_(tensor, std=0.5)
    targets = SOURCES if task["objective"] == "autoencoder" else TARGETS
    sums = built.objectives["t"].sums("rows", batch(source=SOURCES, target=targets), {})

    def plain(smoothing):
        rows = zip(SOURCES, targets, strict=True)
        return sum(plain_loss(weights, encoder, s, t, attend=attend, smoothing=smoothing) for s, t in rows)

    torch.testing.assert_close([sums["loss"], sums["nll"].sum()], [plain(0.1), plain(0)])
    ours, theirs = (torch.autograd.grad(loss, list(weights.values())) for loss in (sums["loss"], plain(0.1)))
    torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-4)


def test_an_autoencoder_is_one_network_unless_asked_otherwise():
    def stacks(**settings):
        objective = network({"t": {"objective": "autoencoder", "width": 8, **settings}}).objectives["t"]
        return objective.encoder.layers, objective.decoder.layers

    assert len(set(stacks())) == 1
    assert len(set(stacks(separate=True))) == 2


def test_first_weights_depend_on_the_seed_and_the_name_alone():
    parts = {"e": {"width": 8}, "d": {"width": 8, "attention": True}}
    translate = {"t": {"objective": "seq2seq", "target": "t", "encoder": "e", "decoder": "d"}}
    others = {"first": {"objective": "language_model", "decoder": "e"}, "second": {"objective": "autoencoder"}}
    alone, mixed = network(translate, parts).tensors(), network(others | translate, parts).tensors()
    assert same_bits(alone, {name: mixed[name] for name in alone})
    assert not same_bits(alone, network(translate, parts, seed=2).tensors())


def test_tables_can_be_shared_on_their_own():
    parts = {name: {"width": 8, "tie_embeddings": False, "output_table": "out"} for name in "ab"}
    built = network({name: {"objective": "language_model", "decoder": name} for name in "ab"}, parts)
    a, b = (built.objectives[name].decoder for name in "ab")
    assert a.output.table is b.output.table
    assert a.embedding is not b.embedding


def test_noise_drops_blanks_and_shuffles_within_its_bounds():
    given = tokens([list(range(4, 104))] * 200 + [[4, 5], []])

    def noisy(**settings):
        return add_noise(given.outputs_BT, given.lengths_B, NoiseSettings(**settings), ToyVocab)

    ids, lengths = noisy(drop=0.25)
    assert (lengths[:200] - 1).float().mean().item() == pytest.approx(75, abs=1.5)
    for row, length in zip(ids.tolist(), lengths.tolist(), strict=True):
        assert row[: length - 1] == sorted(set(row[: length - 1]) - {0, 3})
        assert row[length - 1 :] == [3] + [0] * (101 - length)
    assert (noisy(blank=0.25)[0][:200, :100] == ToyVocab.unknown).float().mean().item() == pytest.approx(0.25, abs=0.02)
    assert (noisy(shuffle=3)[0] - given.outputs_BT).abs().max() == 3


def test_noise_is_for_training_only():
    task = {"objective": "autoencoder", "width": 8, "dropout": 0}
    clean, noisy = (network({"t": task | extra}).objectives["t"] for extra in ({}, {"noise": {"drop": 0.9}}))
    given = batch(source=SOURCES, target=SOURCES)
    assert noisy.sums("rows", given, {})["loss"] == clean.sums("rows", given, {})["loss"]
    assert noisy.train().sums("rows", given, {})["loss"] != clean.train().sums("rows", given, {})["loss"]
