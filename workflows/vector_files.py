"""Files of vectors, written a block at a time: NumPy's, and Parquet with the rows' other columns."""

import json
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ..infra.places import Place
from ..infra.storage import atomic
from .chunks import Columns

VECTOR, FINGERPRINT = "vector", b"seqloom.fingerprint"
_UNFIT = pa.ArrowException, OverflowError, UnicodeError

Blocks = Iterable[tuple[np.ndarray, Columns]]


def write_npy(place: Place, blocks: Blocks, width: int) -> None:
    header = {"descr": "<f4", "fortran_order": False, "shape": (0, width)}
    with atomic(place) as temporary, temporary.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)  # which leaves room for any number of rows
        numbers = sum(file.write(vectors_BD.astype("<f4").tobytes()) for vectors_BD, _ in blocks) // 4
        file.seek(0)
        np.lib.format.write_array_header_1_0(file, header | {"shape": (numbers // width, width)})


def write_parquet(place: Place, blocks: Blocks, width: int, fingerprint: str) -> None:
    """A column of JSON may begin, or change its type, in any row. So blocks wait on disk until all have been seen."""
    with tempfile.TemporaryDirectory(prefix="seqloom-") as scratch:
        files: list[Path] = []
        for vectors_BD, columns in blocks:
            table = _table(vectors_BD, columns)
            files.append(Path(scratch, str(len(files))))
            with pa.ipc.new_file(files[-1], table.schema) as writer:
                writer.write_table(table)
        kinds = _common_types(files) or {"text": pa.string()}
        schema = pa.schema(kinds | {VECTOR: pa.list_(pa.float32(), width)}, {FINGERPRINT: fingerprint})
        with atomic(place) as temporary, pq.ParquetWriter(temporary, schema, use_dictionary=False) as writer:
            for table in _tables(files):
                writer.write_table(pa.table([_fitted(table, field) for field in schema], schema=schema))


def _table(vectors_BD: np.ndarray, columns: Columns) -> pa.Table:
    """A vector of zeros says nothing, and is stored as null. The input's own `vector` gets another name."""
    renamed = f"input_{VECTOR}"
    while renamed in columns:
        renamed = f"input_{renamed}"
    arrays = {renamed if name == VECTOR else name: _array(values) for name, values in columns.items()}
    nulls = pa.array(~vectors_BD.any(axis=1))
    return pa.table(
        arrays | {VECTOR: pa.FixedSizeListArray.from_arrays(vectors_BD.ravel(), vectors_BD.shape[1], mask=nulls)}
    )


def _array(values: list[Any] | pa.Array) -> pa.Array:
    if not isinstance(values, list):
        return values
    with suppress(*_UNFIT):
        # Arrow would turn `true` among numbers into 1, and Parquet cannot hold an object without keys.
        if not {bool, float} <= set(map(type, values)) and "struct<>" not in str((array := pa.array(values)).type):
            return array
    return _as_text(values)


def _as_text(values: list[Any]) -> pa.Array:
    texts = (v if v is None or isinstance(v, str) else json.dumps(v, ensure_ascii=False, default=str) for v in values)
    return pa.array([text and text.encode(errors="backslashreplace") for text in texts], pa.string())


def _tables(files: list[Path]) -> Iterator[pa.Table]:
    return (pa.ipc.open_file(pa.memory_map(str(file))).read_all() for file in files)


def _common_types(files: list[Path]) -> dict[str, pa.DataType]:
    """For each column, a type that holds all of its values exactly; else text, with JSON for what was not text."""
    seen: dict[str, set[pa.DataType]] = {}
    for field in (field for table in _tables(files) for field in table.schema if field.name != VECTOR):
        seen.setdefault(field.name, set()).add(field.type)
    common = {}
    for name, kinds in seen.items():
        try:
            common[name] = pa.unify_schemas([pa.schema({name: k}) for k in kinds], promote_options="permissive")[0].type
            for table in (table for table in _tables(files if len(kinds) > 1 else []) if name in table.schema.names):
                table[name].cast(common[name])
        except _UNFIT:
            common[name] = pa.string()
    return common


def _fitted(table: pa.Table, field: pa.Field) -> pa.Array | pa.ChunkedArray:
    if field.name not in table.schema.names:
        return pa.nulls(len(table), field.type)
    column = table[field.name]
    return _as_text(column.to_pylist()) if field.type == pa.string() != column.type else column.cast(field.type)
