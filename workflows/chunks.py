"""The rows of a file as a model takes them, a few thousand at a time."""

from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import pyarrow as pa

from ..errors import DataError
from ..infra.places import Where
from ..models.settings.streams import AnyField, NumberField
from ..pipelines.encoding import PIXEL_BYTES_AT_ONCE
from ..pipelines.finding import find_sources
from ..pipelines.images import ENDINGS
from ..pipelines.readers.base import TEXT
from ..pipelines.sources import UNNAMED, Source, Wanted
from .inputs import Reading, image_stores, input_place, read_settings

ROWS_AT_ONCE = 8192

Columns = dict[str, list[Any] | pa.Array]


class Chunk(NamedTuple):
    inputs: list[Any]
    texts: list[str | None]
    """Each row's text, or the name of its image."""
    columns: Columns
    """All of the file's, if they were asked for."""


def sources_of(file: Where, reading: Reading | None) -> list[Source]:
    return find_sources((input_place(file),), read_settings(reading))


def chunks(
    field: AnyField, sources: list[Source], images: Where | None, *, others: bool = False, several_files: bool = False
) -> Iterator[Chunk]:
    """`several_files` says that the sources are some of many."""
    values_in = partial(
        _values, field, sources, others=others, with_file=others and (several_files or len(sources) > 1)
    )
    if not (isinstance(field, NumberField) and field.medium == "image"):
        image_stores(field, images)
        for values, columns in values_in(ROWS_AT_ONCE):
            yield Chunk(values, [None] * len(values) if isinstance(field, NumberField) else values, columns)
        return
    at_once, files = max(1, PIXEL_BYTES_AT_ONCE // (3 * field.size**2)), [source.places[0] for source in sources]
    if images is None and any(file.name.lower().endswith(ENDINGS) for file in files):  # the files are the images
        for start in range(0, len(files), at_once):
            names: list[Any] = list(map(str, files[start : start + at_once]))
            yield Chunk(files[start : start + at_once], names, {field.column: names})
        return
    [store] = image_stores(field, images).values()
    for names, columns in values_in(at_once):
        pixels, problems = store.read([name for name in names if name], field.size)
        for problem in problems.values():
            raise DataError(f"{sources[0]}: {problem}.")
        found = (row.values.to_numpy().reshape(field.shape) for row in pixels)
        yield Chunk([next(found) if name else None for name in names], names, columns)


def _values(
    field: AnyField, sources: list[Source], at_once: int, *, others: bool, with_file: bool
) -> Iterator[tuple[list[Any], Columns]]:
    """Where a file does not name its columns, its text is the task's input, whatever that was called in training."""
    length = field.size if isinstance(field, NumberField) and field.medium == "vector" else 0
    pending: list[tuple[list[Any], Columns]] = []
    for source in sources:
        named = source.format not in UNNAMED or (source.format, field.columns) == ("trees", ("tree",))
        names = field.columns if named else (TEXT,)
        wanted = Wanted(vectors={names[0]: length}, others=others) if length else Wanted(texts=names, others=others)
        for block in source.blocks(wanted):
            if block.bad:
                raise DataError(source.explain(block.bad[0]))
            columns: Columns = dict(block.shown)
            if block.arrow is not None and len(columns) >= block.arrow.num_columns:
                columns |= zip(block.shown, block.arrow.columns, strict=False)
            if with_file and not named:
                columns["file"] = [str(source)] * len(block)
            pending.append((block.texts(names), columns))
            if source.format != "documents" or len(pending) >= at_once // 8:  # which come one at a time
                yield from _cut(pending, at_once)
                pending = []
    yield from _cut(pending, at_once)


def _cut(blocks: list[tuple[list[Any], Columns]], at_once: int) -> Iterator[tuple[list[Any], Columns]]:
    values, names = [v for found, _ in blocks for v in found], dict.fromkeys(n for _, c in blocks for n in c)
    columns = (
        blocks[0][1]
        if len(blocks) == 1
        else {n: list(chain(*(c.get(n, [None] * len(v)) for v, c in blocks))) for n in names}
    )
    for start in range(0, len(values), at_once):
        rows = slice(start, start + at_once)
        yield values[rows], {name: column[rows] for name, column in columns.items()}
