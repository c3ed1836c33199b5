"""`generate` and `embed` on files, a block at a time."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ..errors import ConfigError, DataError
from ..infra.storage import atomic
from ..pipelines.lines import STANDARD_INPUT
from ..pipelines.sources import LINE_COLUMN, Source, find_sources
from .model import Model, as_model

ROWS_AT_ONCE = 8192


def generate(
    model: Model | str | Path, file: str | Path, *, task: str | None = None, beam: int | None = None
) -> list[str]:
    """One output for each row of the file, in order."""
    return list(generate_lazily(model, file, task=task, beam=beam))


def generate_lazily(
    model: Model | str | Path, file: str | Path, *, task: str | None, beam: int | None
) -> Iterator[str]:
    model = as_model(model)
    for origin, texts in _texts(model, task, _sources(file)):
        try:
            yield from model.generate(texts, task=task, beam=beam)
        except DataError as error:
            raise DataError(f"{origin}: {error}") from None


def embed(
    model: Model | str | Path, file: str | Path, output: str | Path, *, task: str | None = None
) -> dict[str, Any]:
    """Write a Parquet file with the `text` and `vector` of each row of the file, in order."""
    output, sources = Path(output), _sources(file)
    if output.suffix.lower() != ".parquet":
        raise ConfigError(f"{output}: vectors are written as Parquet. End the name in .parquet.")
    model = as_model(model)
    width, rows = model.embed([], task=task).shape[1], 0
    schema = pa.schema({"text": pa.large_string(), "vector": pa.list_(pa.float32(), width)})
    with atomic(output) as temporary, pq.ParquetWriter(temporary, schema, use_dictionary=False) as writer:
        for _, texts in _texts(model, task, sources):
            vectors = pa.FixedSizeListArray.from_arrays(model.embed(texts, task=task).ravel(), width)
            writer.write_table(pa.table([texts, vectors], schema=schema))
            rows += len(texts)
    return {"output": str(output), "rows": rows, "dimensions": width}


def _sources(file: str | Path) -> list[Source]:
    return [Source((STANDARD_INPUT,))] if Path(file) == STANDARD_INPUT else find_sources((str(file),))


def _texts(model: Model, task: str | None, sources: list[Source]) -> Iterator[tuple[str, list[str]]]:
    """A line file is the task's input whatever its column was called in training."""
    trained_on = model.stream_spec(task).source.columns
    for source in sources:
        columns = (LINE_COLUMN,) if source.format == "lines" else trained_on
        for block in source.blocks(columns):
            texts = block.texts(columns)
            for start in range(0, len(texts), ROWS_AT_ONCE):
                yield str(source), texts[start : start + ROWS_AT_ONCE]
