"""The object that `seqloom.load` returns."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import torch
from xxhash import xxh3_64_intdigest, xxh3_128

from ..errors import ConfigError, TooLongError, suggest
from ..infra.places import Place, Where
from ..infra.tracking import Store
from ..models.batch import Source, padded
from ..models.network import Network
from ..models.search import generate
from ..models.settings.search import Search
from ..models.settings.streams import MAX_WHOLE_ROW_TOKENS, StreamSpec, TextField
from ..plugins import Plugin
from ..settings import derive_seed, digest
from ..shards.vocabulary import Vocabulary
from ..trainers.checkpoint import read_tensors
from ..trainers.collate import collate
from ..trainers.machine import choose_device
from ..trainers.scoring import evaluating
from ..trainers.stream import Stream
from .config_file import read_config
from .gaps import MARK, Imputer
from .inputs import checked, input_rows
from .registered import located
from .sampling import interpolate_texts, sample_texts
from .saved import SavedModel
from .topics import TopicView


class Model:
    """A trained mixture. `task` defaults to the one given to `load`, and that to the run's reference task.

    Inputs are texts; or, for a task that reads such a column, the paths or bytes of images, or vectors.
    """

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

    def objective[T](self, task: str | None, kind: type[T] | tuple[type[T], ...], lack: str) -> T:
        """The task's, which must be of that kind. `lack` says what is wrong if it is not, and what to pick."""
        if not isinstance(objective := self.network.objectives[self.pick(task)], kind):
            raise ConfigError(f"Task {self.pick(task)!r} {lack} with --task.")
        return objective

    def stream_spec(self, task: str | None) -> StreamSpec:
        return next(iter(self.network.blueprint.streams(self.pick(task)).values()))

    def generate(
        self, inputs: Iterable[Any], *, task: str | None = None, ensemble: Iterable["Model | Where"] = (), **search: Any
    ) -> list[str]:
        """One output an input, in order. A language model returns each text continued. Empty in, empty out.

        `search` is `beam`; or to sample, any of `sample=True`, `temperature`, `top_k`, `top_p` and `seed`.
        """
        return list(self.generate_blocks([inputs], task=task, ensemble=ensemble, **search))

    def generate_blocks(
        self, blocks: Iterable[Iterable[Any]], *, task: str | None, ensemble: Iterable["Model | Where"], **search: Any
    ) -> Iterator[str]:
        """A sample depends on the seed, the input and how often that input has come before, and on nothing else."""
        how, task = read_config(Search, search, (), {}), self.pick(task)
        if not self.stream_spec(task).texts:
            raise ConfigError(f"Task {task!r} does not generate text. Pick another with --task.")
        members = [self, *(self._ally(as_model(other), task) for other in ensemble)]
        objectives = [member.network.objectives[member._counterpart(task)] for member in members]
        vocab, seen = self.vocabs[self.stream_spec(task).target.vocab], Counter[int]()

        def seed(row: torch.Tensor) -> int:
            seen[key := xxh3_64_intdigest(row.cpu().numpy().tobytes())] += 1
            return derive_seed(how.seed or 0, key, seen[key])

        def run(source: Source) -> list[list[int]]:
            prompts = [objective.prompt(source) for objective in objectives]
            seeds = list(map(seed, padded(source).rows())) if how.samples else ()
            return generate(prompts, self.network.blueprint.tasks[task], how, seeds)

        for inputs in blocks:
            with ExitStack() as modes:
                for objective in objectives:
                    modes.enter_context(evaluating(objective))
                outputs = self._map(checked(inputs, self.stream_spec(task).source), task, run, MAX_WHOLE_ROW_TOKENS)
            yield from (vocab.decode(ids or []) for ids in outputs)

    def classify(self, inputs: Iterable[Any], *, task: str | None = None, probabilities: bool = False) -> list[Any]:
        """One label an input, in order; with `probabilities`, a dict of `label` and `probabilities` by class.

        An empty input gets the label "" and no probabilities.
        """
        classes, objective = self.network.blueprint.classes(self.pick(task)), self.network.objectives[self.pick(task)]
        if not classes:
            raise ConfigError(f"Task {self.pick(task)!r} has no classes. Pick a classifier with --task.")
        inputs = [None if isinstance(i, str) and not i else i for i in checked(inputs, self.stream_spec(task).source)]
        with evaluating(objective):
            found = self._map(
                inputs,
                task,
                lambda s: objective.classify(s).double().softmax(dim=1).cpu().numpy(),
                self._most_tokens(task),
            )
        labels = ["" if chances_C is None else classes[chances_C.argmax()] for chances_C in found]
        if not probabilities:
            return labels
        by_class = ({} if c is None else dict(zip(classes, c.tolist(), strict=True)) for c in found)
        return [{"label": label, "probabilities": chances} for label, chances in zip(labels, by_class, strict=True)]

    def embed(self, inputs: Iterable[Any], *, task: str | None = None) -> np.ndarray:
        """A float32 matrix with one row an input. Texts are read whole.

        A row of zeros is a null vector: for a missing image or vector, or in Paragraph Vector for no known word.
        """
        objective, field = self.network.objectives[self.pick(task)], self.stream_spec(task).source
        most = self._most_tokens(task)
        # A blank input at the end gives the matrix its width when there is no other.
        inputs = [*checked(inputs, field), "" if isinstance(field, TextField) else np.zeros(field.shape, np.uint8)]
        with evaluating(objective):
            *vectors, blank = self._map(inputs, task, lambda source: objective.embed(source).cpu().numpy(), most)
        assert blank is not None
        return np.stack([*(np.zeros_like(blank) if v is None else v for v in vectors), blank])[:-1]

    def topics(
        self, texts: Iterable[str] | None = None, *, words: int = 10, top: int = 3, task: str | None = None
    ) -> list[Any]:
        """Each topic's best `words`; or for each of the texts, its `top` strongest topics."""
        view = TopicView(self, task)
        return view.listed(words) if texts is None else view.of(texts, top)

    def sample(
        self, count: int = 10, *, label: object = None, seed: int = 0, task: str | None = None, **search: Any
    ) -> list[str]:
        """New texts, from the prior. `search` is as in `generate`; a sentence VAE is greedy without it."""
        return sample_texts(self, self.pick(task), count, label, seed, search)

    def interpolate(self, a: str, b: str, *, steps: int = 7, task: str | None = None) -> list[str]:
        """What a sentence VAE reads at even steps from one sentence's posterior mean to the other's."""
        return interpolate_texts(self, self.pick(task), a, b, steps)

    def impute(
        self, texts: Iterable[str], *, mark: str = MARK, beam: int | None = None, task: str | None = None
    ) -> list[str]:
        """The texts with a word in place of each mark."""
        return Imputer(self, task, beam).texts(texts, mark)

    def trained_vectors(self, *, task: str | None = None) -> np.ndarray:
        """What Paragraph Vector learnt for its training rows, in their order. They differ from inferred vectors."""
        return self.network.objectives[self.pick(task)].trained_vectors().numpy().copy()

    def fingerprint(self, *, task: str | None = None) -> str:
        """Of all that decides the task's outputs. Vectors can be compared if their fingerprints are the same."""
        blueprint, hashed = self.network.blueprint.only(self.pick(task)), xxh3_128()
        for tensor in self.network.objectives[self.pick(task)].state_dict().values():
            hashed.update(tensor.cpu().contiguous().numpy().reshape(-1).view(np.uint8))
        vocabs = [self.vocabs[name].definition for name in sorted(blueprint.vocabs())]
        return digest(hashed.hexdigest(), vocabs, blueprint.model_dump(mode="json"))[:16]

    def untrained(self) -> "Model":
        """The same model with fresh random weights. Its vocabulary and its counts of words stay."""
        fresh, trained = Network(self.network.blueprint, self.vocabs, self.network.device), self.network.tensors()
        fresh.load(
            {name: t if isinstance(t, torch.nn.Parameter) else trained[name] for name, t in fresh.tensors().items()}
        )
        return Model(self.folder, fresh, self.vocabs, self.default_task)

    def _most_tokens(self, task: str | None) -> int | None:
        parts = self.network.blueprint.tasks[self.pick(task)].part_names
        return self.network.blueprint.parts[parts[0]].most_tokens if parts else None

    def _map[T](
        self, inputs: Sequence[Any], task: str | None, run: Callable[[Source], Iterable[T]], most_tokens: int | None
    ) -> list[T | None]:
        """Run inputs of like length together, and return their results in the order given."""
        spec = self.stream_spec(task).for_inference()
        present = [number for number, given in enumerate(inputs) if given is not None]
        stream = Stream(spec, input_rows([inputs[number] for number in present], spec.source, self.vocabs), seed=0)
        if most_tokens and spec.texts and (longest := stream.rows.longest(stream.columns[0])) > most_tokens:
            raise TooLongError(
                f"A text has {longest:,} tokens, and the limit is {most_tokens:,}. Split it into sentences."
            )
        results: list[T | None] = [None] * len(inputs)
        for examples in stream.in_order():
            source = collate(stream, examples, self.vocabs, self.network.device).fields[spec.source_role]
            for row, result in zip(examples.rows_B.tolist(), run(source), strict=True):
                results[present[row]] = result
        return results

    def _counterpart(self, task: str) -> str:
        return self.tasks[0] if len(self.tasks) == 1 else self.pick(task)

    def _ally(self, other: "Model", task: str) -> "Model":
        def coding(model: Model) -> list[Any]:
            fields = (spec := model.stream_spec(model._counterpart(task))).fields.values()
            read = [model.vocabs[f.vocab].definition if isinstance(f, TextField) else f.shape for f in fields]
            return [*read, spec.backwards]

        if coding(other) != coding(self):
            raise ConfigError(
                f"{other.folder} and {self.folder} differ in their vocabularies or in what they read, or in direction, "
                "so they cannot form an ensemble. Train its members on the same corpora and vocabularies."
            )
        return other


def load(
    model: Where,
    *,
    task: str | None = None,
    device: str = "auto",
    plugins: Sequence[str | Path] = (),
    tracking_uri: str | None = None,
) -> Model:
    """Open a run folder or a model folder, for which neither Beam, Ray nor MLflow is needed; or models:/NAME@ALIAS."""
    for file in [plugins] if isinstance(plugins, str | Path) else plugins:
        Plugin.load(file)
    saved = SavedModel.open(located(model, store=Store(tracking_uri, None) if tracking_uri else None))
    vocabs = {name: Vocabulary.read(saved.vocab_file(name)) for name in saved.blueprint.vocabs()}
    network = Network(saved.blueprint, vocabs, choose_device(device))
    network.load(read_tensors(saved.weights))
    return Model(saved.folder, network, vocabs, task or saved.default_task)


def as_model(model: Model | Where) -> Model:
    return model if isinstance(model, Model) else load(model)
