"""`generate` and `embed` on files, a block at a time."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ..errors import ConfigError, DataError
from ..infra.places import Place, Where
from ..infra.storage import atomic
from ..pipelines.finding import find_sources
from ..pipelines.readers.base import TEXT
from ..pipelines.sources import UNNAMED, Source, Wanted
from .inputs import Reading, input_place, read_settings
from .model import Model, as_model

ROWS_AT_ONCE = 8192


def generate(
    model: Model | Where,
    file: Where,
    *,
    task: str | None = None,
    beam: int | None = None,
    reading: Reading | None = None,
) -> list[str]:
    """One output for each row of the file, in order."""
    return list(generate_lazily(model, file, task=task, beam=beam, reading=reading))


def generate_lazily(
    model: Model | Where, file: Where, *, task: str | None, beam: int | None, reading: Reading | None
) -> Iterator[str]:
    sources, model = _sources(file, reading), as_model(model)
    for texts in _texts(model, task, sources):
        try:
            yield from model.generate(texts, task=task, beam=beam)
        except DataError as error:
            raise DataError(f"{file}: {error}") from None


def embed(
    model: Model | Where, file: Where, output: Where, *, task: str | None = None, reading: Reading | None = None
) -> dict[str, Any]:
    """Write a Parquet file with the `text` and `vector` of each row of the file, in order."""
    place, sources = Place.of(output), _sources(file, reading)
    if not place.name.lower().endswith(".parquet"):
        raise ConfigError(f"{output}: vectors are written as Parquet. End the name in .parquet.")
    if place.resolve() in {source.places[0].resolve() for source in sources}:
        raise ConfigError(f"{output} is also the input, whose other columns would be lost. Choose another name.")
    model = as_model(model)
    width, rows = model.embed([], task=task).shape[1], 0
    schema = pa.schema({"text": pa.large_string(), "vector": pa.list_(pa.float32(), width)})
    with atomic(place) as temporary, pq.ParquetWriter(temporary, schema, use_dictionary=False) as writer:
        for texts in _texts(model, task, sources):
            vectors = pa.FixedSizeListArray.from_arrays(model.embed(texts, task=task).ravel(), width)
            writer.write_table(pa.table([texts, vectors], schema=schema))
            rows += len(texts)
    return {"output": str(output), "rows": rows, "dimensions": width}


def _sources(file: Where, reading: Reading | None) -> list[Source]:
    return find_sources((input_place(file),), read_settings(reading))


def _texts(model: Model, task: str | None, sources: list[Source]) -> Iterator[list[str]]:
    """Where a file does not name its columns, its text is the task's input, whatever that was called in training."""
    trained_on = model.stream_spec(task).source.columns
    pending: list[str] = []
    for source in sources:
        named = source.format not in UNNAMED or (source.format, trained_on) == ("trees", ("tree",))
        columns = trained_on if named else (TEXT,)
        for block in source.blocks(Wanted(texts=columns)):
            if block.bad:
                raise DataError(source.explain(block.bad[0]))
            pending += block.texts(columns)
            if source.format != "documents" or len(pending) >= ROWS_AT_ONCE // 8:  # which come one at a time
                yield from (pending[start : start + ROWS_AT_ONCE] for start in range(0, len(pending), ROWS_AT_ONCE))
                pending = []
    if pending:
        yield pending
