"""`generate` and `embed` on files, a block at a time."""

from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ..errors import ConfigError, DataError, TooLongError
from ..infra.places import Place, Where
from ..infra.storage import atomic
from ..models.settings.streams import AnyField, NumberField
from ..pipelines.encoding import PIXEL_BYTES_AT_ONCE
from ..pipelines.finding import find_sources
from ..pipelines.images import ENDINGS
from ..pipelines.readers.base import TEXT
from ..pipelines.sources import UNNAMED, Source, Wanted
from .inputs import Reading, image_stores, input_place, read_settings
from .model import Model, as_model

ROWS_AT_ONCE = 8192

Block = tuple[list[str | None], list[Any]]
"""Each row's text or the name of its image, and what the model is given for it."""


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
    sources, model = _sources(file, reading), as_model(model)
    blocks = (inputs for _, inputs in _blocks(model.stream_spec(task).source, sources, images))
    try:
        yield from model.generate_blocks(blocks, task=task, ensemble=ensemble, **search)
    except TooLongError as error:
        raise DataError(f"{file}: {error}") from None


def embed(
    model: Model | Where,
    file: Where,
    output: Where,
    *,
    task: str | None = None,
    images: Where | None = None,
    reading: Reading | None = None,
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
        for texts, inputs in _blocks(model.stream_spec(task).source, sources, images):
            vectors = pa.FixedSizeListArray.from_arrays(model.embed(inputs, task=task).ravel(), width)
            writer.write_table(pa.table([texts, vectors], schema=schema))
            rows += len(texts)
    return {"output": str(output), "rows": rows, "dimensions": width}


def _sources(file: Where, reading: Reading | None) -> list[Source]:
    return find_sources((input_place(file),), read_settings(reading))


def _blocks(field: AnyField, sources: list[Source], images: Where | None) -> Iterator[Block]:
    if not (isinstance(field, NumberField) and field.medium == "image"):
        image_stores(field, images)
        for values in _values(field, sources, ROWS_AT_ONCE):
            yield [None] * len(values) if isinstance(field, NumberField) else values, values
        return
    at_once, files = max(1, PIXEL_BYTES_AT_ONCE // (3 * field.size**2)), [source.places[0] for source in sources]
    if images is None and any(file.name.lower().endswith(ENDINGS) for file in files):  # the files are the images
        for start in range(0, len(files), at_once):
            yield list(map(str, files[start : start + at_once])), files[start : start + at_once]
        return
    [store] = image_stores(field, images).values()
    for names in _values(field, sources, at_once):
        pixels, problems = store.read([name for name in names if name], field.size)
        for problem in problems.values():
            raise DataError(f"{sources[0]}: {problem}.")
        found = (row.values.to_numpy().reshape(field.shape) for row in pixels)
        yield names, [next(found) if name else None for name in names]


def _values(field: AnyField, sources: list[Source], at_once: int) -> Iterator[list[Any]]:
    """Where a file does not name its columns, its text is the task's input, whatever that was called in training."""
    length = field.size if isinstance(field, NumberField) and field.medium == "vector" else 0
    pending: list[Any] = []
    for source in sources:
        named = source.format not in UNNAMED or (source.format, field.columns) == ("trees", ("tree",))
        columns = field.columns if named else (TEXT,)
        for block in source.blocks(Wanted(vectors={columns[0]: length}) if length else Wanted(texts=columns)):
            if block.bad:
                raise DataError(source.explain(block.bad[0]))
            pending += block.texts(columns)
            if source.format != "documents" or len(pending) >= at_once // 8:  # which come one at a time
                yield from (pending[start : start + at_once] for start in range(0, len(pending), at_once))
                pending = []
    if pending:
        yield pending
