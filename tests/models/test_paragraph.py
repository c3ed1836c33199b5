"""The kernel against autograd, and its threads against one."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from seqloom.models.batch import Batch, Documents
from seqloom.models.kernels import copies, draws
from seqloom.models.kernels.paragraph import BLOCK, Chances
from seqloom.models.parts import paragraph
from seqloom.trainers.ranks import Ranks
from support import PARAGRAPHS, ToyVocab, network

NOISE, WINDOW, SIZE, RATE = 11, 2, 12, 3e-5
VARIANTS = ["dbow", "dm_mean", "dm_concat", "dm_attention"]
ONE_NOISE_WORD = Chances(np.full(12, NOISE, np.uint64), np.array([0] * 4 + [2**32] * 8, np.uint64))


def documents(rows):
    return Documents(np.array([i for row in rows for i in row], np.uint32), np.cumsum([0, *map(len, rows)]))


def objective(variant, **settings):
    built = network({"t": PARAGRAPHS | {"corpus": "c", "variant": variant} | settings}).objectives["t"]
    for model in built.models:
        for matrix in model.parameters():
            matrix.view(len(matrix), matrix.shape[1] // 16, 16)[..., :SIZE].normal_(std=0.4)
        model.attention[SIZE:] = 0
    return built


def plain_loss(variant, words, d, inputs, outputs, attention):
    """The loss, and the same with each position weighted by the number of vectors that it averages."""
    total = weighted = 0
    for place, word in enumerate(words):
        around = [p for p in range(place - WINDOW, place + WINDOW + 1) if p != place]
        context, count = [words[p] for p in around if 0 <= p < len(words)], 1
        if variant == "dbow":
            hidden = d
        elif variant == "dm_concat":
            hidden = torch.cat([d, *(inputs[words[p] if 0 <= p < len(words) else ToyVocab.pad] for p in around)])
        else:
            scores = inputs[context] @ (d @ attention) if variant == "dm_attention" else d.new_zeros(len(context))
            count = len(context) + 1
            hidden = (d + len(context) * scores.softmax(0) @ inputs[context]) / count
        loss = -F.logsigmoid(hidden @ outputs[word]) - 5 * (word != NOISE) * F.logsigmoid(-hidden @ outputs[NOISE])
        total, weighted = total + loss, weighted + count * loss
    return total, weighted


@pytest.mark.parametrize("length", [1, 3, 2 * BLOCK + 3])
@pytest.mark.parametrize("variant", VARIANTS)
def test_small_steps_follow_autograd(variant, length):
    [model], words = objective(variant).models, torch.randint(4, 12, (length,)).tolist()
    model.recipe = model.recipe._replace(score_share=1.0, matrix_share=1.0)
    matrices = [model.documents, model.inputs, model.outputs, model.attention]
    before = [matrix.double().requires_grad_() for matrix in matrices]
    total, weighted = plain_loss(variant, words, before[0][1], *before[1:])
    unknown = [ToyVocab.unknown]
    [[loss, count]] = model.learn(
        documents([unknown + words[:2] + unknown + words[2:]]), np.array([1]), ONE_NOISE_WORD, RATE
    )

    assert (loss, count) == (pytest.approx(total.item(), rel=0.01), length)
    for old, new, of in zip(before, matrices, [weighted, weighted, total, weighted], strict=True):
        [gradient] = torch.autograd.grad(of, old, retain_graph=True, materialize_grads=True)
        assert ((old - new) / RATE - gradient).norm() <= 0.03 * gradient.norm() + 0.01
    assert not model.documents[:, SIZE:].any()


def test_attention_with_a_zero_matrix_is_the_mean():
    mean, attention = objective("dm_mean"), objective("dm_attention")
    attention.models[0].load_state_dict(mean.models[0].state_dict() | {"attention": torch.zeros(16, 16)})
    text = documents([torch.randint(4, 12, (50,)).tolist(), [5]])
    for each in mean, attention:
        each.counts_V[4:] = 1
    torch.testing.assert_close(attention.embed(text), mean.embed(text), atol=1e-3, rtol=1e-3)


def test_noise_words_follow_their_weights():
    weights, bits = (
        np.array([0, 1, 0, 7, 2.5, 0.1, 30]),
        np.random.default_rng(0).integers(2**64, size=20_000, dtype=np.uint64),
    )
    table = draws.alias_table(weights)
    counts = np.bincount([int(draws.draw(table, each)) for each in bits], minlength=7)
    np.testing.assert_allclose(counts / 20_000, weights / weights.sum(), atol=0.006)
    assert counts[0] == counts[2] == 0


def test_subsampling_keeps_word2vecs_share_and_never_empties_a_text():
    built = objective("dbow", subsample=0.01)
    built.counts_V[4], built.counts_V[5] = 9900, 100
    kept = built.models[0].infer(documents([[4] * 20_000, [5] * 50, [4]]), built._chances())[1][:, 1]
    assert kept.tolist() == [pytest.approx(20_000 * (0.0101**0.5 + 0.0101), rel=0.06), 50, 1]


@pytest.mark.parametrize("variant", VARIANTS)
def test_inference_depends_on_the_text_alone_however_long(variant, request):
    request.addfinalizer(lambda: torch.set_num_threads(1))
    built, long = objective(variant, inference_epochs=2), [4, 5, 6] * 10_000
    built.counts_V[4:] = 1
    weights = {name: tensor.clone() for name, tensor in built.state_dict().items()}
    rows = [[4, 5, 9], [], long, [ToyVocab.unknown], [*long, 7], [4, 5, 9]]
    alone = torch.cat([built.embed(documents([row])) for row in rows])
    torch.set_num_threads(3)
    assert torch.equal(built.embed(documents(rows[::-1])).flip(0), alone)
    assert alone.any(dim=1).tolist() == [True, False, True, False, True, True] and not torch.equal(alone[2], alone[4])
    assert all(torch.equal(tensor, weights[name]) for name, tensor in built.state_dict().items())


@pytest.mark.parametrize("copied_rows", [8, 12])
@pytest.mark.parametrize("variant", ["dbow", "dm_mean"])
def test_two_threads_on_other_words_do_what_one_does(variant, copied_rows, monkeypatch, request):
    request.addfinalizer(lambda: torch.set_num_threads(1))
    monkeypatch.setattr(paragraph, "COPY_BYTES", copied_rows * 16 * 4)
    batch, learnt = Batch({"source": documents([[4, 5, 9, 10, 4], [6, 7, 8, 6, 6]])}, torch.tensor([0, 2])), []
    for threads in 1, 2:
        torch.manual_seed(0)
        torch.set_num_threads(threads)
        built, ranks = objective(variant), Ranks(torch.device("cpu"))
        built.counts_V[4:], built._known_chances = 1, ONE_NOISE_WORD._replace(aliases_V=np.full(12, 3, np.uint64))
        before = torch.cat(list(built.parameters()))
        built.begin([], ranks)
        for _ in range(2):
            built.update("rows", batch, {}, 1e-3)
            built.merge(ranks)
        learnt.append(torch.cat(list(built.parameters())) - before)
    assert (learnt[1] - learnt[0]).norm() < 0.1 * learnt[0].norm()
    torch.testing.assert_close(learnt[1][7:15], learnt[0][7:15], atol=2e-4, rtol=0)  # the output rows of words 4 to 11


def test_unrelated_changes_are_added_and_like_ones_are_not():
    matrix = copies.ThreadCopies(np.ones((3, 8), np.float32), rows=2, threads=5)
    matrix.hand_out()
    matrix.copies_TRD[:, 0, :5] += np.eye(5)
    matrix.copies_TRD[:, 1, 0] += 1
    for part in range(5):
        matrix.merge(part)
    np.testing.assert_allclose(matrix.matrix_VD - 1, [[1] * 5 + [0] * 3, [1.2] + [0] * 7, [0] * 8], atol=1e-6)
    assert (matrix.copies_TRD == matrix.matrix_VD[:2]).all()


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_text_of_one_repeated_word_leaves_the_weights_small(variant):
    built = network({"t": PARAGRAPHS | {"corpus": "c", "variant": variant, "window": 20}}).objectives["t"]
    batch = Batch(
        {"source": documents([[4] * 3000, [5, 6] * 1500, torch.randint(4, 12, (500,)).tolist()])}, torch.arange(3)
    )
    built.begin([batch], Ranks(torch.device("cpu")))
    for _ in range(10):
        built.update("rows", batch, {}, 0.025)
    assert all(matrix.abs().le(100).all() for matrix in built.parameters())


def test_long_word_vectors_do_not_make_attention_swing():
    mean, attention = objective("dm_mean", window=20), objective("dm_attention", window=20)
    attention.models[0].inputs.mul_(20)
    mean.models[0].load_state_dict(attention.models[0].state_dict() | {"attention": mean.models[0].attention})
    text = documents(torch.randint(4, 12, (8, 300)).tolist())
    for each in mean, attention:
        each.counts_V[4:] = 1
    assert attention.embed(text).norm() < 2 * mean.embed(text).norm()
