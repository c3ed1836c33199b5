"""`generate` and `classify` on files, a block at a time."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from ..errors import DataError, TooLongError
from ..infra.places import Where
from .chunks import chunks, sources_of
from .inputs import Reading
from .model import Model, as_model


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


@contextmanager
def blaming(file: Where) -> Iterator[None]:
    try:
        yield
    except TooLongError as error:
        raise DataError(f"{file}: {error}") from None
