"""The columns of a shard, which is an uncompressed Arrow IPC file of whole rows.

row              uint64         the row's number in its file: its line, where the format has lines
document         uint64         rows of one document share it, and no other row of the shard has it
position         uint32         one more than that of the row before it in its document
COLUMNS@VOCAB    list of ids    the named columns, joined and tokenised, with no control tokens
COLUMNS@         string         the same text as it was read; validation and test shards only
#label           string         null where the row is unlabelled
COLUMN#vector    list of float32
COLUMN#image     list view of uint8: height x width x RGB. Rows with the same image share its pixels
"""

from collections.abc import Iterable, Mapping, Sequence

import pyarrow as pa

from .vocabulary import Vocabulary

Field = tuple[tuple[str, ...], str]
"""Source columns and the name of a vocabulary."""

LABEL, VECTOR, IMAGE = "#label", "#vector", "#image"


def stored_name(columns: Sequence[str], vocab: str = "") -> str:
    return f"{'+'.join(columns)}@{vocab}"


def encode_texts(
    texts: Mapping[tuple[str, ...], Sequence[str]],
    fields: Iterable[Field],
    vocabs: Mapping[str, Vocabulary],
    *,
    keep_text: bool,
) -> dict[str, pa.Array]:
    arrays = {}
    for columns, vocab in fields:
        arrays[stored_name(columns, vocab)] = vocabs[vocab].encode(texts[columns])
        if keep_text:
            arrays[stored_name(columns)] = pa.array(texts[columns], pa.large_string())
    return arrays
