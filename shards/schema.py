"""The columns of a shard, which is an uncompressed Arrow IPC file of whole rows.

row              uint64        the row's line in its source
document         uint64        rows of one document share it; a row that stands alone has its own line number
position         uint32        the row's place in its document
COLUMNS@VOCAB    list of ids   the named columns, joined and tokenised, with no control tokens
COLUMNS@         string        the same text as it was read; validation and test shards only
"""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pyarrow as pa

from .vocabulary import Vocabulary

Field = tuple[tuple[str, ...], str]
"""Source columns and the name of a vocabulary."""


def stored_name(columns: Sequence[str], vocab: str = "") -> str:
    return f"{'+'.join(columns)}@{vocab}"


def encode_rows(
    lines: np.ndarray | Sequence[int],
    texts: Mapping[tuple[str, ...], Sequence[str]],
    fields: Iterable[Field],
    vocabs: Mapping[str, Vocabulary],
    *,
    keep_text: bool,
) -> pa.RecordBatch:
    row = pa.array(lines, pa.uint64())
    arrays = {"row": row, "document": row, "position": pa.array(np.zeros(len(lines), np.uint32))}
    for columns, vocab in fields:
        arrays[stored_name(columns, vocab)] = vocabs[vocab].encode(texts[columns])
        if keep_text:
            arrays[stored_name(columns)] = pa.array(texts[columns], pa.large_string())
    return pa.record_batch(arrays)
