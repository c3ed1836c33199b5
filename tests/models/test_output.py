import pytest
import torch
from torch.nn import functional as F

from seqloom.models.parts import output
from seqloom.models.parts.layers import Dropout, Table


@pytest.mark.parametrize("smoothing", [0, 0.1])
@pytest.mark.parametrize("tokens", [1, 150])
def test_the_fused_loss_and_its_gradients_match_cross_entropy(monkeypatch, smoothing, tokens):
    monkeypatch.setattr(output, "CHUNK_LOGITS_CPU", 1)  # 150 tokens make three chunks
    layer = output.OutputLayer(Table(37, 8)).double()
    torch.nn.init.normal_(layer.bias)
    features = torch.randn(tokens, 8, dtype=torch.double, requires_grad=True)
    weights = torch.rand(tokens, dtype=torch.double, requires_grad=True)
    targets = torch.randint(37, (tokens,))
    inputs = [features, weights, *layer.parameters()]

    loss, nll = layer(features, targets, weights_N=weights, smoothing=smoothing)
    logits = features @ layer.table.weight.T + layer.bias
    plain = F.cross_entropy(logits, targets, label_smoothing=smoothing, reduction="none") @ weights

    torch.testing.assert_close(loss, plain)
    torch.testing.assert_close(nll, F.cross_entropy(logits, targets, reduction="none"))
    torch.testing.assert_close(torch.autograd.grad(loss / 3, inputs), torch.autograd.grad(plain / 3, inputs))


def test_a_target_too_unlikely_for_a_float_still_has_its_exact_loss():
    layer = output.OutputLayer(Table(5, 4))
    layer.bias.data[0] = 500
    with torch.no_grad():
        assert layer(torch.zeros(1, 4), torch.tensor([1])).nll_N.item() == pytest.approx(500)


def test_bf16_products_stay_close_to_full_precision():
    layer, features, targets = output.OutputLayer(Table(50, 16)), torch.randn(40, 16), torch.randint(50, (40,))
    full, low = (layer(features.to(dtype), targets).loss for dtype in (torch.float32, torch.bfloat16))
    gradients = [torch.autograd.grad(loss, layer.table.weight)[0] for loss in (full, low)]
    torch.testing.assert_close(low, full, rtol=0.01, atol=0)
    torch.testing.assert_close(*gradients, rtol=0.05, atol=0.05)


def test_dropout_drops_its_share_everywhere_and_keeps_the_mean():
    dropped = Dropout(0.3)(torch.ones(100_000, 4))
    assert (dropped == 0).float().mean(dim=0).tolist() == pytest.approx([0.3] * 4, abs=0.01)
    assert dropped.mean().item() == pytest.approx(1, abs=0.01)
    assert torch.equal(Dropout(0.3).eval()(torch.ones(5)), torch.ones(5))


def test_a_sampled_softmax_has_an_unbiased_denominator_and_scores_exactly():
    layer, features, targets = output.OutputLayer(Table(400, 8)), torch.randn(3, 8), torch.tensor([0, 399, 399])
    exact = layer(features, targets).nll_N
    sampled = torch.stack([layer(features, targets, samples=40).nll_N for _ in range(500)])
    assert sampled.std(dim=0).min() > 0.05
    torch.testing.assert_close(sampled.exp().mean(dim=0), exact.exp(), rtol=0.04, atol=0)
    assert torch.equal(layer.eval()(features, targets, samples=40).nll_N, exact)
    every, plain = (
        torch.autograd.grad(layer.train()(features, targets, samples=n).loss, layer.table.weight) for n in (10**6, None)
    )
    torch.testing.assert_close(every, plain)
