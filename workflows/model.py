"""Model folders, and the object that `seqloom.load` returns."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from torch import Tensor

from ..errors import ConfigError, DataError, suggest
from ..infra.places import Place, Where
from ..infra.storage import read_marker, write_marker, write_text
from ..models.batch import Tokens
from ..models.network import Network
from ..models.settings.streams import MAX_WHOLE_ROW_TOKENS, StreamSpec
from ..models.settings.tasks import Blueprint
from ..shards.reader import Rows
from ..shards.schema import encode_texts
from ..shards.vocabulary import Vocabulary
from ..trainers.checkpoint import read_tensors, write_tensors
from ..trainers.collate import collate
from ..trainers.machine import choose_device
from ..trainers.scoring import evaluating
from ..trainers.stream import Stream

FORMAT = 1
MARKER, WEIGHTS = "model.json", "weights.safetensors"

T = TypeVar("T")


class Model:
    """A trained mixture. `task` defaults to the one given to `load`, and that to the run's reference task."""

    def __init__(self, folder: Place, network: Network, vocabs: Mapping[str, Vocabulary], default_task: str) -> None:
        self.folder, self.network, self.vocabs = folder, network, vocabs
        self.tasks = list(network.objectives)
        self.default_task = self.pick(default_task)

    def __repr__(self) -> str:
        return f"<seqloom.Model {self.folder} with tasks {', '.join(self.tasks)}>"

    def pick(self, task: str | None) -> str:
        if task is not None and task not in self.tasks:
            raise ConfigError(f"The model {self.folder} has no task {task!r}. {suggest(task, self.tasks)}")
        return task or self.default_task

    def stream_spec(self, task: str | None) -> StreamSpec:
        return next(iter(self.network.blueprint.streams(self.pick(task)).values()))

    def generate(self, texts: Iterable[str], *, task: str | None = None, beam: int | None = None) -> list[str]:
        """One output a text, in order. A language model returns each text continued. Empty in, empty out."""
        if beam is not None and beam < 1:
            raise ConfigError(f"beam is {beam}; use 1 for greedy search, or more.")
        objective = self.network.objectives[self.pick(task)]
        vocab = self.vocabs[self.stream_spec(task).target.vocab]
        outputs = self._map(texts, task, lambda source: objective.generate(source, beam=beam), MAX_WHOLE_ROW_TOKENS)
        return [vocab.decode(ids) for ids in outputs]

    def embed(self, texts: Iterable[str], *, task: str | None = None) -> np.ndarray:
        """A float32 matrix with one row a text. Texts are read whole, however long."""
        objective = self.network.objectives[self.pick(task)]
        # The empty text at the end gives the matrix its width when there is no other.
        vectors = self._map([*_checked(texts), ""], task, lambda source: objective.embed(source).cpu().numpy())
        return np.stack(vectors)[:-1]

    def _map(
        self, texts: Iterable[str], task: str | None, run: Callable[[Tokens], Iterable[T]], most_tokens: int = 0
    ) -> list[T]:
        """Run texts of like length together, and return their results in the order given."""
        texts, spec = _checked(texts), self.stream_spec(task).for_inference()
        field = spec.source
        rows = Rows([pa.record_batch(encode_texts({field.columns: texts}, [field], self.vocabs, keep_text=False))])
        stream = Stream(spec, rows, seed=0)
        if most_tokens and (longest := rows.longest(stream.columns[0])) > most_tokens:
            raise DataError(
                f"A text has {longest:,} tokens, and the limit is {most_tokens:,}. Split it into sentences."
            )
        results: list[Any] = [None] * len(texts)
        with evaluating(self.network.objectives[self.pick(task)]):
            for examples in stream.epoch():
                source = collate(stream, examples, self.vocabs, self.network.device)[spec.source_role]
                for row, result in zip(examples.rows_B.tolist(), run(source), strict=True):
                    results[row] = result
        return results


def _checked(texts: Iterable[str]) -> Sequence[str]:
    listed = None if isinstance(texts, str) else list(texts)
    if listed is None or not all(isinstance(text, str) for text in listed):
        raise ConfigError('Expected a list of strings, as in ["A first text.", "A second."].')
    return ["" if text.isspace() else text for text in listed]


def save_model(
    folder: Place, blueprint: Blueprint, vocabs: Mapping[str, Vocabulary], weights: Mapping[str, Tensor], default: str
) -> None:
    write_tensors(folder / WEIGHTS, weights)
    for name, vocab in vocabs.items():
        write_text(folder / "vocabs" / f"{name}.json", vocab.definition)
    write_marker(folder / MARKER, FORMAT, {"default_task": default, "blueprint": blueprint.model_dump(mode="json")})


def load(model: Where, *, task: str | None = None, device: str = "auto") -> Model:
    """Open a run folder or a model folder. Neither Beam, Ray nor MLflow is needed."""
    given = Place.of(model)
    folder = next((path for path in (given, given / "model") if (path / MARKER).exists()), None)
    if folder is None:
        finished = sorted(str(marker.parent.parent) for marker, _ in given.glob(f"*/model/{MARKER}"))
        remedy = f"Name one of its runs: {', '.join(finished)}" if finished else "Give the run that `train` printed"
        raise DataError(f"{model} is neither a finished run nor a model folder. {remedy}.")
    stored = read_marker(folder / MARKER, FORMAT)
    blueprint = Blueprint(**stored["blueprint"])
    vocabs = {name: Vocabulary.read(folder / "vocabs" / f"{name}.json") for name in blueprint.vocabs()}
    network = Network(blueprint, vocabs, choose_device(device))
    network.load(read_tensors(folder / WEIGHTS))
    return Model(folder.resolve(), network, vocabs, task or stored["default_task"])


def as_model(model: "Model | Where") -> Model:
    return model if isinstance(model, Model) else load(model)
