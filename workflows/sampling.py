"""`sample` and `interpolate`: text from points of the latent space."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import torch

from ..errors import ConfigError, suggest
from ..models.objectives.language_model import LanguageModel
from ..models.objectives.sentence_vae import SentenceVae
from ..models.objectives.ssvae import Ssvae
from ..models.search import Prompt, Start, generate
from ..models.settings.search import Search
from ..settings import derive_seed
from ..trainers.labels import plain
from ..trainers.scoring import evaluating
from .config_file import read_config

if TYPE_CHECKING:
    from .model import Model

ROWS_AT_ONCE = 256
RETRY_TOP_P = 0.8
MOST_SAMPLES, MOST_STEPS = 1_000_000, 1000


def sample_texts(
    model: "Model", task: str, count: int, label: object, seed: int, search: Mapping[str, Any]
) -> list[str]:
    """The first n texts are the same whatever the count."""
    lack = "cannot write text from nothing. Pick a sentence_vae, an ssvae or a language_model"
    objective = model.objective(task, (SentenceVae, Ssvae, LanguageModel), lack)
    how, classes = read_config(Search, search, (), {}), model.network.blueprint.classes(task)
    if not 0 <= count <= MOST_SAMPLES:
        raise ConfigError(f"The count is {count:,}. Ask for 0 to {MOST_SAMPLES:,} texts.")
    chosen = [number for number, name in enumerate(classes) if label is None or plain(name) == plain(str(label))]
    if label is not None and not chosen:
        advice = suggest(str(label), classes) if classes else "Only an ssvae writes text of a class."
        raise ConfigError(f"Task {task!r} has no class {str(label)!r}. {advice}")
    if not (isinstance(objective, SentenceVae) or how.beam):  # the others' variety comes from their words
        how = how.model_copy(update={"sample": True})

    random, device, texts = torch.Generator().manual_seed(derive_seed(seed)), model.network.device, []
    for start in range(0, count, ROWS_AT_ONCE):
        numbers = range(start, min(start + ROWS_AT_ONCE, count))
        size = 0 if isinstance(objective, LanguageModel) else objective.latent.size
        z_BZ = torch.randn(ROWS_AT_ONCE, size, generator=random)[: len(numbers)].to(device)
        with evaluating(objective):
            if isinstance(objective, Ssvae):
                prompt = objective.prompt_at(z_BZ, torch.tensor([chosen[n % len(chosen)] for n in numbers]).to(device))
            elif isinstance(objective, SentenceVae):
                prompt = objective.prompt_at(z_BZ)
            else:
                prompt = Prompt.afresh(objective.decoder, Start(state=()), z_BZ, objective.settings.max_tokens)
            texts += _written(model, task, prompt, how, [derive_seed(seed, number) for number in numbers])
    return texts


def interpolate_texts(model: "Model", task: str, a: str, b: str, steps: int) -> list[str]:
    objective = model.objective(task, SentenceVae, "has no space of sentences. Pick a sentence_vae")
    if not 2 <= steps <= MOST_STEPS:
        raise ConfigError(f"steps is {steps:,}, and it counts both ends. Give 2 to {MOST_STEPS:,}.")
    a_Z, b_Z = torch.from_numpy(model.embed([a, b], task=task)).to(model.network.device)
    with evaluating(objective):
        prompt = objective.prompt_at(a_Z.lerp(b_Z, torch.linspace(0, 1, steps).to(a_Z)[:, None]))
        return _written(model, task, prompt, Search(), [0] * steps)


def _written(model: "Model", task: str, prompt: Prompt, how: Search, seeds: list[int]) -> list[str]:
    """Greedy decoding can repeat itself for ever. Where it never ends, the words are sampled instead."""
    settings, greedy = model.network.blueprint.tasks[task], not (how.samples or how.beam)
    found = generate([prompt], settings, Search(beam=1) if greedy else how, seeds)
    if greedy and any(endless := [len(ids) == prompt.limits_B[0] for ids in found]):
        again = generate([prompt], settings, Search(top_p=RETRY_TOP_P), seeds)
        found = [new if stuck else old for old, new, stuck in zip(found, again, endless, strict=True)]
    return list(map(model.vocabs[model.stream_spec(task).target.vocab].decode, found))
