import math
from itertools import product

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from seqloom.models.batch import Batch, Numbers
from seqloom.models.packing import pack
from support import batch, network, tokens

SOURCES = [[4, 5, 6, 7], [8], [9, 10]]
TARGETS = [[5], [6, 7, 8, 9, 10], []]
SMALL = {"kind": "transformer", "width": 8, "layers": 2, "heads": 2, "dropout": 0}
TRANSLATE = {"objective": "seq2seq", "target": "t", "encoder": "e", "decoder": "d"}


def randomised(task, parts):
    built = network({"t": task}, parts)
    for tensor in built.tensors().values():
        nn.init.normal_(tensor, std=0.5)
    return built.objectives["t"], built.tensors()


def torch_stack(weights, part, ids, memory=None):
    """One unpadded row through torch's own Transformer layers, holding our weights."""
    w = {key.removeprefix(f"parts.{part}."): value for key, value in weights.items()}
    waves = [[(math.cos if i % 2 else math.sin)(t / 1e4 ** (i // 2 / 4)) for i in range(8)] for t in range(len(ids))]
    x = weights[f"tables.{part}.embedding.weight"][ids] * 8**0.5 + torch.tensor(waves)
    for n in range(2):
        kind = nn.TransformerEncoderLayer if memory is None else nn.TransformerDecoderLayer
        layer, own = kind(8, 2, 16, dropout=0, activation="gelu", norm_first=True), f"stack.layers.{n}"
        norms = [f"{own}.attention_norm", *[f"attention.norms.{n}"] * (memory is not None), f"{own}.feedforward_norm"]
        given = {name: torch.zeros_like(tensor) for name, tensor in layer.named_parameters()} | {
            "self_attn.in_proj_weight": w[f"{own}.query_key_value.weight"],
            "self_attn.out_proj.weight": w[f"{own}.context.weight"],
            "linear1.weight": w[f"{own}.widen.weight"],
            "linear1.bias": w[f"{own}.widen.bias"],
            "linear2.weight": w[f"{own}.narrow.weight"],
            **{f"norm{i}.{k}": w[f"{norm}.{k}"] for i, norm in enumerate(norms, 1) for k in ("weight", "bias")},
        }
        if memory is not None:
            projections = w[f"attention.queries.{n}.weight"], w["attention.keys_values.weight"][16 * n : 16 * n + 16]
            given["multihead_attn.in_proj_weight"] = torch.cat(projections)
            given["multihead_attn.out_proj.weight"] = w[f"attention.contexts.{n}.weight"]
        rest = () if memory is None else (memory, nn.Transformer.generate_square_subsequent_mask(len(ids)))
        x = torch.func.functional_call(layer, given, (x, *rest))
    return F.layer_norm(x, [8], w["stack.norm.weight"], w["stack.norm.bias"])


def test_the_loss_and_its_gradients_match_torchs_own_layers():
    objective, weights = randomised(TRANSLATE, {"e": SMALL, "d": SMALL})
    plain = 0
    for source, target in zip(SOURCES, TARGETS, strict=True):
        features = torch_stack(weights, "d", [2, *target], torch_stack(weights, "e", [*source, 3]))
        logits = features @ weights["tables.d.embedding.weight"].T + weights["parts.d.output.bias"]
        plain += F.cross_entropy(logits, torch.tensor([*target, 3]), label_smoothing=0.1, reduction="sum")
    loss = objective.sums("rows", batch(source=SOURCES, target=TARGETS), {})["loss"]
    torch.testing.assert_close(loss, plain)
    ours, theirs = (torch.autograd.grad(each, list(weights.values())) for each in (loss, plain))
    torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("attention", [True, False])
def test_the_cache_gives_the_features_of_a_whole_pass(attention):
    objective, _ = randomised(TRANSLATE | {"feed_vector": True}, {"e": SMALL, "d": SMALL | {"attention": attention}})
    start, ids = objective.prompt(tokens(SOURCES)).start, torch.randint(4, 12, (3, 6))
    whole, _ = objective.decoder(ids, start.state, start.step_BE, start.memory)
    state = start.state
    for steps in (slice(0, 2), slice(2, 3), slice(3, 6)):
        features, state = objective.decoder(ids[:, steps], state, start.step_BE, start.memory)
        torch.testing.assert_close(features, whole[:, steps])


def test_packed_rows_give_the_loss_and_gradients_of_separate_ones():
    rows = [torch.randint(4, 12, (n,)).tolist() for n in [0, 30, *torch.randint(1, 25, (60,)).tolist()]]
    objective, weights = randomised({"objective": "language_model", "decoder": "d", "pack": True}, {"d": SMALL})
    packed, plain = (objective.train(mode).sums("rows", batch(target=rows), {}) for mode in (True, False))
    torch.testing.assert_close(packed["nll"], plain["nll"])
    ours, theirs = (torch.autograd.grad(sums["loss"], list(weights.values())) for sums in (packed, plain))
    torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-3)
    layout = pack(tokens(rows))
    assert len(layout.places_N) / layout.inputs_BT.numel() > 0.95


ENCODERS = {
    "lstm": {"width": 6, "bidirectional": True},
    "gru": {"kind": "gru", "width": 8, "layers": 2, "reverse": True},
    "transformer": SMALL | {"width": 12, "embedding_width": 4},
    "conv": {"kind": "conv", "width": 6, "layers": 2},
    "projection": {"kind": "projection", "width": 6},
}
DECODERS = {"lstm": {"width": 8}, "gru": {"kind": "gru", "width": 6}, "transformer": SMALL | {"embedding_width": 6}}


@pytest.mark.parametrize(("encoder", "decoder", "attention"), [*product(ENCODERS, DECODERS, [True, False])])
def test_any_encoder_fits_any_decoder(encoder, decoder, attention):
    content = {"conv": torch.randint(256, (3, 16, 16, 3), dtype=torch.uint8), "projection": torch.randn(3, 5)}
    task = TRANSLATE | {"source": encoder if encoder in content else "text"}
    objective, weights = randomised(task, {"e": ENCODERS[encoder], "d": DECODERS[decoder] | {"attention": attention}})

    def given(rows):
        numbers = encoder in content and Numbers(content[encoder][rows], torch.full([len(rows)], 16))
        source = numbers or tokens([SOURCES[row] for row in rows])
        return Batch({"source": source, "target": tokens([TARGETS[row] for row in rows])}, torch.tensor(rows))

    together = objective.sums("rows", given([0, 1, 2]), {})
    alone = torch.cat([objective.sums("rows", given([row]), {})["nll"] for row in range(3)])
    torch.testing.assert_close(together["nll"], alone)
    objective.train().sums("rows", given([0, 1, 2]), {})["loss"].backward()
    assert all(tensor.grad.abs().sum() > 0 for name, tensor in weights.items() if name.startswith("parts.e."))


def test_one_transformer_encodes_both_ways_and_decodes_causally():
    objective, _ = randomised({"objective": "autoencoder", "decoder": "d"}, {"d": SMALL})
    assert objective.encoder.stack is objective.decoder.stack
    assert not objective.decoder.attends
    ids = torch.tensor([[4, 5, 6], [4, 5, 7]])
    read, (written, _) = objective.encoder(ids, torch.tensor([3, 3])).memory.states_BSD, objective.decoder(ids)
    assert not torch.allclose(read[0, 0], read[1, 0])
    torch.testing.assert_close(written[0, :2], written[1, :2])
