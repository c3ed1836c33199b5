"""`neighbors`: the rows of a file that are nearest to some texts, by an exact search that streams."""

import logging
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from torch.nn import functional as F

from ..errors import ConfigError
from ..infra.places import Where
from ..models.settings.streams import NumberField
from ..pipelines.readers.base import STANDARD_INPUT, TEXT
from ..pipelines.readers.text import compression, unreadable
from ..pipelines.sources import Source
from .chunks import ROWS_AT_ONCE, chunks, sources_of
from .infer import blaming
from .inputs import Reading
from .model import Model, as_model
from .vector_files import FINGERPRINT, VECTOR

log = logging.getLogger(__name__)

MOST_QUERIES, MOST_NEIGHBORS = 10_000, 1000


def neighbors(
    model: Model | Where,
    file: Where,
    texts: Sequence[Any] = (),
    *,
    queries: Where | None = None,
    k: int = 5,
    task: str | None = None,
    images: Where | None = None,
    reading: Reading | None = None,
) -> dict[str, Any]:
    """For each text, and each row of the file `queries`, the k rows of `file` with the highest cosine similarity.

    Rows are counted from 1. If `embed` wrote the file with this model, its vectors are used as they are.
    """
    sources, model, asked = sources_of(file, reading), as_model(model), [texts] if isinstance(texts, str) else [*texts]
    field, names = model.stream_spec(task).source, list(map(str, asked))
    for chunk in chunks(field, sources_of(queries, reading), images) if queries else ():
        asked, names = asked + chunk.inputs, names + chunk.texts
        if len(asked) > MOST_QUERIES:
            break
    if not (0 < len(asked) <= MOST_QUERIES and 0 < k <= MOST_NEIGHBORS):
        raise ConfigError(f"Give 1 to {MOST_QUERIES:,} texts to look for, and a k of 1 to {MOST_NEIGHBORS:,}.")
    queries_QD = F.normalize(torch.from_numpy(model.embed(asked, task=task)))
    best_QK, rows_QK = torch.empty(len(asked), 0), torch.empty(len(asked), 0, dtype=torch.long)
    kept: dict[int, str | None] = {}
    rows = nulls = 0
    with blaming(file):
        for vectors_BD, found in (
            block for group in _groups(sources) for block in _vectors(model, task, group, images)
        ):
            null_B = torch.from_numpy(~vectors_BD.any(axis=1))
            scores_QB = (queries_QD @ F.normalize(torch.tensor(vectors_BD)).T).masked_fill_(null_B, -torch.inf)
            top_QK, places_QK = scores_QB.topk(min(k, len(found)), dim=1)
            scores_QB, numbers_QB = torch.cat([best_QK, top_QK], 1), torch.cat([rows_QK, places_QK + rows], 1)
            order_QK = scores_QB.argsort(dim=1, descending=True, stable=True)[:, :k]
            best_QK, rows_QK = scores_QB.gather(1, order_QK), numbers_QB.gather(1, order_QK)
            kept = {row: kept[row] if row < rows else found[row - rows] for row in rows_QK.unique().tolist()}
            rows, nulls = rows + len(found), nulls + int(null_B.sum())
    results = []
    for name, query_D, scores, numbers in zip(names, queries_QD, best_QK.tolist(), rows_QK.tolist(), strict=True):
        near = [(row, score) for row, score in zip(numbers, scores, strict=True) if score > -np.inf and query_D.any()]
        listed = [{"row": row + 1, "similarity": min(score, 1.0), "text": kept[row]} for row, score in near]
        results.append({"text": name, "neighbors": listed})
    return {"rows": rows, "null_vectors": nulls, "queries": results}


def _groups(sources: list[Source]) -> list[list[Source]]:
    """Each Parquet file may have vectors of its own."""
    return [[source] for source in sources] if any(s.format == "parquet" for s in sources) else [sources]


def _vectors(
    model: Model, task: str | None, sources: list[Source], images: Where | None
) -> Iterator[tuple[np.ndarray, Sequence[str | None]]]:
    field, place = model.stream_spec(task).source, sources[0].places[0]
    if sources[0].format == "parquet" and place != STANDARD_INPUT and not compression(place):
        with place.open() as opened, _parquet(opened, place) as stored:
            made_by, names = (stored.schema_arrow.metadata or {}).get(FINGERPRINT), stored.schema_arrow.names
            shown = [name for name in field.columns if name in names] or [TEXT] * (TEXT in names)
            if made_by == model.fingerprint(task=task).encode():
                shown = [] if isinstance(field, NumberField) and field.medium == "vector" else shown
                for batch in stored.iter_batches(ROWS_AT_ONCE, columns=[VECTOR, *shown]):
                    vectors = batch[VECTOR]
                    vectors_BD = np.zeros((len(batch), vectors.type.list_size), np.float32)
                    present_B = vectors.is_valid().to_numpy(zero_copy_only=False)
                    vectors_BD[present_B] = vectors.flatten().to_numpy().reshape(-1, vectors_BD.shape[1])
                    cells = zip(*(batch[name].to_pylist() for name in shown), strict=True)
                    texts = [" ".join(str(cell) for cell in row if cell is not None) for row in cells]
                    yield vectors_BD, texts or [None] * len(batch)
                return
            if made_by:
                log.info("%s has another model's vectors, so its rows are embedded again", place)
    for chunk in chunks(field, sources, images):
        yield model.embed(chunk.inputs, task=task), chunk.texts


def _parquet(opened: pa.NativeFile, place: object) -> pq.ParquetFile:
    try:
        return pq.ParquetFile(opened)
    except pa.ArrowException as error:
        raise unreadable(place, error) from None
