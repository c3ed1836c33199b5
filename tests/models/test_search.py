from collections import Counter
from dataclasses import replace
from itertools import product

import pytest
import torch

from seqloom.models.search import beam_search, generate, sample
from seqloom.models.settings.search import Search
from support import ToyVocab, batch, network, tokens

SOURCES = [[4, 5, 6, 7, 8, 9], [8], [9, 10], [11, 4, 4], [7, 7, 5]]
WORDS = [1, *range(4, 12)]


def sharpened(kind, seed):
    task = {"objective": "seq2seq", "target": "t", "kind": kind, "width": 8, "layers": 2, "feed_vector": True}
    built = network({"t": task}, seed=seed)
    with torch.no_grad():
        for tensor in built.tensors().values():
            tensor.mul_(3)  # so that predictions depend strongly on the source and the history
    return built.objectives["t"]


@pytest.fixture(params=[("lstm", 1), ("lstm", 2), ("gru", 3), ("transformer", 1), ("transformer", 2)], ids=str)
def objective(request):
    with torch.no_grad():
        yield sharpened(*request.param)


def prompt(objective, sources, limit):
    return replace(objective.prompt(tokens(sources)), limits_B=torch.full([len(sources)], limit))


def search(objective, sources, limit, **options):
    given = prompt(objective, sources, limit)
    return beam_search([given], **options), given.start


def outputs(objective, sources, **options):
    return generate([objective.prompt(tokens(sources))], objective.settings, Search(**options))


def next_probabilities(objective, source, ids):
    start = objective.prompt(tokens([source])).start
    features, _ = objective.decoder(torch.tensor([[ToyVocab.start, *ids]]), start.state, start.step_BE, start.memory)
    probabilities = objective.decoder.output.log_probs(features[0, -1]).exp()
    return {token: probabilities[token].item() for token in [*WORDS, ToyVocab.end]}


@pytest.mark.parametrize("length_penalty", [0, 1])
def test_beam_one_is_greedy(objective, length_penalty):
    for source in SOURCES:
        [found], start = search(objective, [source], 9, beam=1, length_penalty=length_penalty)
        ids = [ToyVocab.start]
        while len(ids) <= 9 and ids[-1] != ToyVocab.end:
            features, _ = objective.decoder(torch.tensor([ids]), start.state, start.step_BE, start.memory)
            log_probs = objective.decoder.output.log_probs(features[0, -1])
            ids.append(max([*WORDS, ToyVocab.end], key=lambda token: log_probs[token]))
        assert found == [token for token in ids if token in WORDS]


@pytest.mark.parametrize("length_penalty", [0, 1])
def test_a_beam_that_holds_every_sequence_finds_the_best_one(objective, length_penalty):
    candidates = [list(ids) for length in range(3) for ids in product(WORDS, repeat=length)]
    found, _ = search(objective, SOURCES[:2], 2, beam=100, length_penalty=length_penalty)
    for source, ids in zip(SOURCES, found, strict=False):
        nll = [objective.sums("rows", batch(source=[source], target=[c]), {})["nll"] for c in candidates]
        assert ids == min(zip(nll, candidates, strict=True), key=lambda x: x[0] / (len(x[1]) + 1) ** length_penalty)[1]


def test_a_row_does_not_depend_on_its_batch(objective):
    together = outputs(objective, [*SOURCES, []])
    assert together == [outputs(objective, [source])[0] for source in [*SOURCES, []]]
    assert together[-1] == []
    assert len(set(map(tuple, together))) > 2


def test_an_ensemble_follows_the_mean_of_its_members_probabilities(objective):
    members = objective, sharpened("transformer", 7)
    found = beam_search([prompt(member, SOURCES, 6) for member in members], beam=1, length_penalty=1)
    for source, ids in zip(SOURCES, found, strict=True):
        for length, token in enumerate([*ids, ToyVocab.end][:6]):
            a, b = (next_probabilities(member, source, ids[:length]) for member in members)
            assert token == max(a, key=lambda token: a[token] + b[token])


@pytest.mark.parametrize(("top_k", "top_p"), [(None, 1), (3, 1), (None, 0.95)])
def test_samples_have_the_frequencies_of_the_model(top_k, top_p):
    objective, count = sharpened("transformer", 1), 3000

    def expected(ids):
        ranked = sorted(next_probabilities(objective, [4], ids).items(), key=lambda pair: -pair[1])[:top_k]
        weights, kept = {token: p ** (1 / 4) for token, p in ranked}, {}
        for token, weight in weights.items():
            kept |= {token: weight} if sum(kept.values()) < top_p * sum(weights.values()) else {}
        return {token: weight / sum(kept.values()) for token, weight in kept.items()}

    with torch.no_grad():
        found = sample([prompt(objective, [[4]] * count, 2)], range(count), temperature=4, top_k=top_k, top_p=top_p)
    pairs = {
        (a, b): p * q for a, p in expected([]).items() if a in WORDS for b, q in expected([a]).items() if b in WORDS
    }
    seen = Counter(tuple(ids) for ids in found if len(ids) == 2)
    assert len(seen) > 3
    assert seen.keys() <= pairs.keys()
    assert all(abs(seen[pair] - count * p) < 4 * (count * p) ** 0.5 + 2 for pair, p in pairs.items())


@pytest.mark.parametrize("kind", ["lstm", "transformer"])
def test_a_language_model_continues_each_prompt_from_its_own_end(kind):
    objective = network({"t": {"objective": "language_model", "kind": kind, "width": 8, "max_tokens": 6}}).objectives[
        "t"
    ]
    with torch.no_grad():
        together = outputs(objective, SOURCES, beam=1)
        for prompt, ids in zip(SOURCES, together, strict=True):
            features, _ = objective.decoder(torch.tensor([[ToyVocab.start, *ids]]))
            log_probs = objective.decoder.output.log_probs(features[0])[len(prompt) :]
            greedy = [max([*WORDS, ToyVocab.end], key=row.__getitem__) for row in log_probs]
            assert ids == prompt + greedy[:-1]
    assert together != SOURCES
