"""Parquet, and Arrow IPC files and streams."""

from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from . import base, text
from .base import LABEL, TEXT, File, Raw, alike, too_long
from .text import compression, raw_chunks, unreadable

MOST_ROWS_AT_ONCE = 2**16


def read_parquet(file: File) -> Iterator[Raw]:
    return _read(file, _parquet_batches(file))


def read_arrow(file: File) -> Iterator[Raw]:
    return _read(file, _arrow_batches(file))


def _parquet_batches(file: File) -> Iterator[pa.RecordBatch]:
    import pyarrow.parquet as pq

    with _open(file) as opened, pq.ParquetFile(opened, buffer_size=2**20, pre_buffer=False) as parquet:
        columns = _needed(file, parquet.schema_arrow.names)
        for group in range(parquet.num_row_groups):
            stored = parquet.metadata.row_group(group)
            # The stored size is that of encoded pages, and repeated values are larger once they are read.
            rows = stored.num_rows * text.BLOCK_BYTES // max(1, stored.total_byte_size)
            yield from parquet.iter_batches(min(max(1, rows), 4096), [group], columns, use_threads=False)


def _arrow_batches(file: File) -> Iterator[pa.RecordBatch]:
    with _open(file) as opened:
        if opened.read_at(6, 0) == b"ARROW1":
            reader = pa.ipc.open_file(opened)
            batches = map(reader.get_batch, range(reader.num_record_batches))
        else:
            opened.seek(0)
            batches = pa.ipc.open_stream(opened)
        yield from (batch.select(_needed(file, batch.schema.names)) for batch in batches)


def _open(file: File) -> pa.NativeFile:
    """These formats need to seek."""
    if file.place == base.STANDARD_INPUT or compression(file.place):
        return pa.BufferReader(b"".join(raw_chunks(file)))
    return file.place.open()


def _needed(file: File, names: list[str]) -> list[str]:
    def having(columns: Iterable[str]) -> list[str]:
        return [name for name in names if any(alike(name, c) or alike(name, c.partition(".")[0]) for c in columns)]

    if file.optional is None or not all(having([column]) for column in file.required):
        return names  # so that an unknown column is answered with the known ones
    return having([*file.required, *file.optional])


def _read(file: File, batches: Iterator[pa.RecordBatch]) -> Iterator[Raw]:
    done = 0
    try:
        for batch in batches:
            step = min(max(1, len(batch) * text.BLOCK_BYTES // max(1, batch.nbytes)), MOST_ROWS_AT_ONCE)
            for part in (batch[start : start + step] for start in range(0, len(batch), step)):
                if part.nbytes > base.MAX_ROW_BYTES:
                    for row in (row for row in range(len(part)) if part[row : row + 1].nbytes > base.MAX_ROW_BYTES):
                        raise too_long(file, done + row + 1, "the row")
                columns = {
                    name: _values(part[n], used=_is_used(file, name)) for n, name in enumerate(part.schema.names)
                }
                binary = any(map(_is_binary, part.schema.types))
                yield Raw(range(done + 1, done + len(part) + 1), columns, damaged=binary, arrow=part)
                done += len(part)
    except (OSError, EOFError, UnicodeError, pa.ArrowException) as error:
        raise unreadable(f"{file}, after row {done}," if done else file, error) from None


def _is_used(file: File, name: str) -> bool:
    return any(alike(name, column) for column in (*file.required, *(file.optional or (TEXT, LABEL))))


def _is_binary(kind: pa.DataType) -> bool:
    return pa.types.is_binary(kind) or pa.types.is_large_binary(kind)


def _values(column: pa.Array, *, used: bool) -> list[Any]:
    """Some writers store text as bytes. Bytes that nobody asked for may be anything, such as a picture."""
    if column.type == pa.float32():  # 3.6 stays 3.6, and does not become 3.5999999046325684
        column = column.cast(pa.string()).cast(pa.float64())
    values = column.to_pylist()
    if not _is_binary(column.type):
        return values
    return [v if v is None else v.decode(errors="surrogateescape") if used else f"({len(v)} bytes)" for v in values]
