from itertools import product

import pytest
import torch

from seqloom.models.search import beam_search
from support import ToyVocab, batch, network, tokens

SOURCES = [[4, 5, 6, 7, 8, 9], [8], [9, 10], [11, 4, 4], [7, 7, 5]]
WORDS = [1, *range(4, 12)]


@pytest.fixture(params=[1, 2, 3])
def objective(request):
    task = {"objective": "seq2seq", "target": "t", "width": 8, "layers": 2, "feed_vector": True}
    built = network({"t": task}, seed=request.param)
    with torch.no_grad():
        for tensor in built.tensors().values():
            tensor.mul_(3)  # so that predictions depend strongly on the source and the history
        yield built.objectives["t"]


def search(objective, sources, limit, **options):
    source = tokens(sources)
    start = objective.bridge(objective.encoder(source.outputs_BT, source.lengths_B), objective.decoder)
    first, limits = torch.full([len(sources)], ToyVocab.start), torch.full([len(sources)], limit)
    return beam_search(objective.decoder, start, first, limits, **options), start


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
    together = objective.generate(tokens([*SOURCES, []]))
    assert together == [objective.generate(tokens([source]))[0] for source in [*SOURCES, []]]
    assert together[-1] == []
    assert len(set(map(tuple, together))) > 2


def test_a_language_model_continues_each_prompt_from_its_own_end():
    objective = network({"t": {"objective": "language_model", "width": 8, "max_tokens": 6}}).objectives["t"]
    with torch.no_grad():
        together = objective.generate(tokens(SOURCES), beam=1)
        for prompt, ids in zip(SOURCES, together, strict=True):
            features, _ = objective.decoder(torch.tensor([[ToyVocab.start, *ids]]))
            log_probs = objective.decoder.output.log_probs(features[0])[len(prompt) :]
            greedy = [max([*WORDS, ToyVocab.end], key=row.__getitem__) for row in log_probs]
            assert ids == prompt + greedy[:-1]
    assert together != SOURCES
