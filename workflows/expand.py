"""`expand`: Skip-Thought's vocabulary expansion (Kiros et al. 2015)."""

from typing import Any

import numpy as np
import torch

from ..errors import ConfigError, DataError
from ..infra.places import Place, Where
from ..models.settings.classifier import ClassifierTask
from ..models.settings.parts import TextPart
from ..models.settings.skip_thought import SkipThoughtTask
from .export import own_weights, write_model
from .model import Model, as_model
from .saved import SavedModel
from .word_files import single_tokens

DEFAULT_MOST_WORDS = 1_000_000
ROWS_AT_ONCE = 2**16


def expand(
    model: Model | Where,
    word_vectors: Where,
    output: Where,
    *,
    task: str | None = None,
    limit: int = DEFAULT_MOST_WORDS,
) -> dict[str, Any]:
    """Write a model folder whose encoder also knows the first `limit` other words of a word2vec file.

    Their embeddings come from the linear map that best takes the file's vectors to the model's on the words both have.
    """
    model, place = as_model(model), Place.of(word_vectors)
    blueprint = model.network.blueprint.only(task := model.pick(task))
    settings, field = blueprint.tasks[task], model.stream_spec(task).texts[:1]
    if not (isinstance(settings, SkipThoughtTask | ClassifierTask) and field and model.vocabs[field[0].vocab].is_words):
        raise ConfigError("Only a skip_thought or classifier task with a vocabulary of `kind: word` can be expanded.")
    vocab, shared, new = model.vocabs[field[0].vocab], dict[int, np.ndarray](), dict[str, np.ndarray]()
    for word, number, vector in single_tokens(place, vocab):
        if number != vocab.unknown:
            shared.setdefault(number, vector)
        elif len(new) < limit and word.split() == [word]:
            new.setdefault(vocab.spelling(word), vector)
    width = len(next(iter((shared or new).values()), ()))
    if len(shared) <= width:
        raise DataError(
            f"{place} shares {len(shared):,} words with the model, and a map from its vectors needs more than {width}. "
            "Check its language."
        )

    weights, given_ND, others = own_weights(model, task), np.array(list(shared.values()), float), list(new.values())
    parts = {name: part for name, part in blueprint.parts.items() if isinstance(part, TextPart)}
    for key in {f"tables.{part.tables(name)[0]}.weight" for name, part in parts.items()}:
        map_DE = np.linalg.lstsq(given_ND, weights[key][list(shared)].double().numpy())[0].astype(np.float32)
        mapped = (np.stack(others[at : at + ROWS_AT_ONCE]) @ map_DE for at in range(0, len(others), ROWS_AT_ONCE))
        weights[key] = torch.cat([weights[key], *map(torch.from_numpy, mapped)])
    if isinstance(settings, SkipThoughtTask):
        blueprint.tasks[task] = settings.model_copy(update={"trained_tokens": settings.trained_tokens or vocab.size})
    write_model(SavedModel(Place.of(output), blueprint, task), weights, {field[0].vocab: vocab.with_words(new)})
    return {"model": str(output), "shared": len(shared), "added": len(new), "tokens": vocab.size + len(new)}
