"""The commands that use a model, on files a block at a time."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from ..errors import DataError, TooLongError
from ..infra.places import Where
from .chunks import chunks, sources_of
from .gaps import MARK, Imputer
from .inputs import Reading
from .model import Model, as_model
from .topics import TopicView


def generate(model: Model | Where, file: Where, **options: Any) -> list[str]:
    """One output for each row of the file, in order. The options are those of `generate_lazily`."""
    return list(generate_lazily(model, file, **options))


def generate_lazily(
    model: Model | Where,
    file: Where,
    *,
    task: str | None = None,
    ensemble: Iterable[Model | Where] = (),
    images: Where | None = None,
    reading: Reading | None = None,
    **search: Any,
) -> Iterator[str]:
    sources, model = sources_of(file, reading), as_model(model)
    blocks = (chunk.inputs for chunk in chunks(model.stream_spec(task).source, sources, images))
    with blaming(file):
        yield from model.generate_blocks(blocks, task=task, ensemble=ensemble, **search)


def classify(model: Model | Where, file: Where, *, probabilities: bool = False, **options: Any) -> list[Any]:
    """A label for each row of the file, in order; with `probabilities`, `label` and `probabilities` for each."""
    return list(classify_lazily(model, file, probabilities=probabilities, **options))


def classify_lazily(
    model: Model | Where,
    file: Where,
    *,
    probabilities: bool = False,
    task: str | None = None,
    images: Where | None = None,
    reading: Reading | None = None,
) -> Iterator[Any]:
    sources, model = sources_of(file, reading), as_model(model)
    model.classify([], task=task)  # so that a task without classes is refused whatever the file holds
    with blaming(file):
        for chunk in chunks(model.stream_spec(task).source, sources, images):
            yield from model.classify(chunk.inputs, task=task, probabilities=probabilities)


def topics(
    model: Model | Where,
    file: Where | None = None,
    *,
    words: int = 10,
    top: int = 3,
    task: str | None = None,
    reading: Reading | None = None,
) -> dict[str, Any]:
    """`topics` has each topic's best words. With a file, `documents` has each row's strongest topics, in order."""
    view = TopicView(model := as_model(model), task)
    if file is None:
        return {"topics": view.listed(words)}
    blocks = chunks(model.stream_spec(task).source, sources_of(file, reading), None)
    return {"topics": view.listed(words), "documents": [row for block in blocks for row in view.of(block.inputs, top)]}


def sample(model: Model | Where, count: int = 10, **options: Any) -> list[str]:
    """New texts. The options are those of `Model.sample`."""
    return as_model(model).sample(count, **options)


def interpolate(model: Model | Where, a: str, b: str, **options: Any) -> list[str]:
    """The sentences between two. The options are those of `Model.interpolate`."""
    return as_model(model).interpolate(a, b, **options)


def impute(model: Model | Where, file: Where, **options: Any) -> list[str]:
    """Each row of the file, in order, with its marks filled in. The options are those of `impute_lazily`."""
    return list(impute_lazily(model, file, **options))


def impute_lazily(
    model: Model | Where,
    file: Where,
    *,
    mark: str = MARK,
    beam: int | None = None,
    task: str | None = None,
    reading: Reading | None = None,
) -> Iterator[str]:
    sources, imputer = sources_of(file, reading), Imputer(as_model(model), task, beam)
    with blaming(file):
        for chunk in chunks(imputer.field, sources, None):
            yield from imputer.texts(chunk.inputs, mark)


@contextmanager
def blaming(file: Where) -> Iterator[None]:
    try:
        yield
    except TooLongError as error:
        raise DataError(f"{file}: {error}") from None
