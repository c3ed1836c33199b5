"""`embed`."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from ..errors import ConfigError
from ..infra.places import Place, Where
from ..pipelines.runner import BeamSettings
from .chunks import ROWS_AT_ONCE, Columns, chunks, sources_of
from .config_file import Config, Overrides, merged, validated
from .infer import blaming
from .inputs import Reading
from .model import Model, as_model
from .runs import Run
from .vector_files import Blocks, write_npy, write_parquet


def embed(
    model: Model | Where,
    file: Where | None,
    output: Where,
    *,
    task: str | None = None,
    images: Where | None = None,
    reading: Reading | None = None,
    config: Config | None = None,
    overrides: Overrides = (),
) -> dict[str, Any]:
    """Write a vector for each row of the file, in order: as .npy, or as .parquet beside the row's other columns.

    With no file, write the vectors that Paragraph Vector learnt for its training rows. With a `config`, run as
    a Beam job on its runner, and write a folder of Parquet files.
    """
    place, sources = Place.of(output), [] if file is None else sources_of(file, reading)
    beam = None if config is None and not overrides else _beam(config or {}, overrides)
    if beam and (file is None or place.name.lower().endswith(".npy")):
        raise ConfigError("A Beam job embeds a FILE into a folder of Parquet files. Leave out --config, or give those.")
    if not beam and not place.name.lower().endswith((".parquet", ".npy")):
        raise ConfigError(f"{output}: vectors are written as Parquet or for NumPy. End the name in .parquet or .npy.")
    if place.resolve() in {source.places[0].resolve() for source in sources}:
        raise ConfigError(f"{output} is also the input. Choose another name.")
    model, parquet = as_model(model), place.name.lower().endswith(".parquet")
    width, fingerprint = model.embed([], task=task).shape[1], model.fingerprint(task=task)
    about = {"output": str(output), "dimensions": width, "fingerprint": fingerprint}
    if beam:
        from .embed_job import embed_with_beam

        return about | embed_with_beam(model, model.pick(task), sources, place, images, beam)
    counts = {"rows": 0, "null_vectors": 0}

    def counted(blocks: Blocks) -> Iterator[tuple[np.ndarray, Columns]]:
        for vectors_BD, columns in blocks:
            counts["rows"] += len(vectors_BD)
            counts["null_vectors"] += int(np.count_nonzero(~vectors_BD.any(axis=1)))
            yield vectors_BD, columns

    read = chunks(model.stream_spec(task).source, sources, images, others=parquet)
    blocks = _trained(model, task) if file is None else ((model.embed(c.inputs, task=task), c.columns) for c in read)
    with blaming(file or model.folder):
        if parquet:
            write_parquet(place, counted(blocks), width, fingerprint)
        else:
            write_npy(place, counted(blocks), width)
    return about | counts


def _beam(config: Config, overrides: Overrides) -> BeamSettings:
    """The other sections of the config may be anything."""
    try:
        given, folder = merged(config, overrides, {})
        return validated(BeamSettings, given.get("beam", {}), folder)
    except ConfigError as error:
        raise ConfigError(f"{'config' if isinstance(config, Mapping) else config}: {error}") from None


def _trained(model: Model, task: str | None) -> Iterator[tuple[np.ndarray, Columns]]:
    """Inside its run, a model's shards tell each row's number in its file, and its label."""
    vectors_RD, run = model.trained_vectors(task=task), Run(model.folder.parent)
    rows = run.prepared().rows(model.stream_spec(task).corpus, "train") if run.exists else None
    for start in range(0, len(vectors_RD), ROWS_AT_ONCE):
        rows_B = np.arange(start, min(start + ROWS_AT_ONCE, len(vectors_RD)))
        columns: Columns = {"index": pa.array(rows_B)}
        if rows:
            names, places_B = pa.array(rows.labels[0], pa.string()), rows.labels[1][rows_B]
            columns |= {
                "row": pa.array(rows.scalars("row", rows_B)),
                "label": names.take(pa.array(places_B, mask=places_B < 0)),
            }
        yield vectors_RD[rows_B], columns
