import pytest
import torch
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from seqloom.models.parts.recurrent import Layer
from support import network, tokens


@pytest.mark.parametrize("kind", ["lstm", "gru"])
@pytest.mark.parametrize("bidirectional", [False, True])
def test_a_padded_layer_equals_torchs_packed_one(kind, bidirectional):
    layer = Layer(kind, 5, 8, bidirectional=bidirectional)
    plain = getattr(torch.nn, kind.upper())(5, layer.width, bidirectional=bidirectional)
    for ours, theirs in zip(layer.parameters(), plain.parameters(), strict=True):
        ours.data.copy_(theirs)
    x, lengths = torch.randn(40, 4, 5), torch.tensor([3, 40, 1, 17])
    real = (torch.arange(40)[:, None] < lengths)[..., None]

    states, final = layer(x, (), lengths)
    packed, plain_final = plain(pack_padded_sequence(x, lengths, enforce_sorted=False))
    ours = [states * real, *final]
    theirs = [pad_packed_sequence(packed)[0]]
    theirs += [torch.cat(list(state), dim=-1) for state in (plain_final if kind == "lstm" else [plain_final])]

    torch.testing.assert_close(ours, theirs)
    gradients = [
        torch.autograd.grad(sum(t.square().sum() for t in outputs), list(module.parameters()))
        for outputs, module in ((ours, layer), (theirs, plain))
    ]
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)


def test_a_reversed_encoder_reads_the_words_backwards_and_ends_at_the_true_end():
    task = {"objective": "seq2seq", "target": "t", "width": 8, "layers": 2, "bidirectional": False}
    ahead, back = (network({"t": task | {"reverse": flag}}).objectives["t"].encoder for flag in (False, True))
    given, flipped = tokens([[4, 5, 6, 7], [8, 9]]), tokens([[7, 6, 5, 4], [9, 8]])
    expected = ahead(flipped.outputs_BT, flipped.lengths_B).state
    torch.testing.assert_close(back(given.outputs_BT, given.lengths_B).state, expected)
    assert not torch.allclose(ahead(given.outputs_BT, given.lengths_B).state[0], expected[0])


@pytest.mark.parametrize("kind", ["lstm", "gru"])
@pytest.mark.parametrize("changed", [1, 3, 5])
def test_changing_a_token_leaves_earlier_predictions_unchanged(kind, changed):
    task = {"objective": "seq2seq", "target": "t", "kind": kind, "layers": 2, "width": 8, "feed_vector": True}
    objective = network({"t": task}).objectives["t"]
    source = tokens([[4, 5, 6]])
    start = objective.bridge(objective.encoder(source.outputs_BT, source.lengths_B), objective.decoder)

    def predictions(ids):
        return objective.decoder.output.log_probs(
            objective.decoder(ids, start.state, start.step_BE, start.memory)[0][0]
        )

    ids = torch.tensor([[2, 4, 5, 6, 7, 8]])
    before, after = predictions(ids), predictions(ids.index_fill(1, torch.tensor(changed), 11))
    assert torch.equal(before[:changed], after[:changed])
    assert (before[changed:] != after[changed:]).any(dim=1).all()
