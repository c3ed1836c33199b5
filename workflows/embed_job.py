"""`embed` as a Beam job: a folder with a Parquet part for each piece of the input."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import pyarrow.parquet as pq

from ..errors import ConfigError, DamagedError
from ..infra.locks import exclusive
from ..infra.places import Place, Where
from ..infra.storage import copy, machine_folder, read_marker, write_marker
from ..infra.threads import IO_THREADS, threaded_map
from ..models.settings.streams import NumberField
from ..pipelines.readers.base import STANDARD_INPUT
from ..pipelines.runner import BeamSettings, Runner
from ..pipelines.scans import Piece, scan_sources
from ..pipelines.sources import Source
from ..pipelines.units import bundles
from ..plugins import Plugin, loaded_plugins
from ..settings import digest
from .chunks import chunks
from .infer import blaming
from .model import Model, load
from .vector_files import write_parquet

FORMAT = 1
JOB, DONE, MODEL = "_job.json", "_SUCCESS", "_model"
"""Readers of a Parquet folder pass over names that begin so."""

_turn = threading.Lock()


@lru_cache(maxsize=1)
def _loaded(folder: Place, fingerprint: str) -> Model:
    return load(folder)


@dataclass(frozen=True)
class EmbedWork:
    plugins: tuple[Plugin, ...]
    model: Place
    task: str
    fingerprint: str
    pieces: tuple[Piece, ...]
    images: Place | None
    part: Place
    several_files: bool

    @property
    def results(self) -> list[Place]:
        return [self.part]

    def run(self) -> None:
        with _turn:  # one model has all the threads of a process
            model, sources = _loaded(self.model, self.fingerprint), [piece.source for piece in self.pieces]
            field, width = model.stream_spec(self.task).source, model.embed([], task=self.task).shape[1]

            def blocks() -> Any:
                for chunk in chunks(field, sources, self.images, others=True, several_files=self.several_files):
                    yield model.embed(chunk.inputs, task=self.task), chunk.columns
                for piece in self.pieces:
                    piece.verify()

            with blaming(str(sources[0])):
                write_parquet(self.part, blocks(), width, self.fingerprint)


def embed_with_beam(
    model: Model, task: str, sources: Sequence[Source], folder: Place, images: Where | None, beam: BeamSettings
) -> dict[str, Any]:
    """The same call again makes only the parts that are missing."""
    if any(place == STANDARD_INPUT or place.is_pipe() for source in sources for place in source.places):
        raise ConfigError("A Beam job reads files, not a pipe. Save the input.")
    fingerprint, field = model.fingerprint(task=task), model.stream_spec(task).source
    pieces = scan_sources(sources, [str(source) for source in sources], Place.of(machine_folder()))
    key = digest(fingerprint, [[str(p.source), p.describe(), repr(p.source.settings)] for p in pieces], str(images))
    if folder.exists() and not folder.is_folder():
        raise ConfigError(f"{folder} is a file, and a Beam job writes a folder. Choose another --output.")
    if folder.list() and _job_in(folder) != key:
        raise ConfigError(f"{folder} holds something else than these vectors. Remove it, or choose another --output.")
    write_marker(folder / JOB, FORMAT, {"key": key})
    store = Place.of(images) if images and isinstance(field, NumberField) else None
    work = EmbedWork(loaded_plugins(), folder / MODEL, task, fingerprint, (), store, folder, len(sources) > 1)
    works = [
        replace(work, pieces=bundle, part=folder / f"part-{number:06d}.parquet")
        for number, bundle in enumerate(bundles(pieces, len(sources)))
    ]
    with exclusive(folder / "_locks", f"embedding into {folder}"):
        runner = Runner(beam.model_copy(update={"threads": 1}))
        if missing := runner.unfinished(works, folder):
            for place, is_folder in model.folder.list(recursive=True):  # workers may see nothing but the output
                if not is_folder:
                    copy(place, folder / MODEL / place.seen_from(model.folder))
            runner.run("Embedding", missing)
        (folder / MODEL).remove()
        counts = list(threaded_map(_counts, (work.part for work in works), IO_THREADS))
        write_marker(folder / DONE, FORMAT, {"fingerprint": fingerprint})
    rows, nulls = map(sum, zip(*counts, strict=True))
    return {"rows": rows, "null_vectors": nulls, "parts": len(works)}


def _job_in(folder: Place) -> str | None:
    with suppress(DamagedError):
        return read_marker(folder / JOB, FORMAT)["key"]
    return None


def _counts(part: Place) -> tuple[int, int]:
    """Its rows and its null vectors, from the footer alone."""
    with part.open() as file:
        found = pq.read_metadata(file)
    groups = (found.row_group(number) for number in range(found.num_row_groups))
    return found.num_rows, sum(group.column(found.num_columns - 1).statistics.null_count for group in groups)
