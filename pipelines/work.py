"""The pieces of work that a prepared set needs, each named by a hash of all that decides its result."""

from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from ..infra.storage import atomic, read_marker, write_marker
from ..settings import digest
from ..shards.manifest import FORMAT, Counts
from ..shards.schema import stored_name
from ..shards.vocabulary import Vocabulary
from .selection import Unit
from .sources import Block
from .surveys import Survey

VERSION = 1
"""Raise this when the same sources and settings would give other vocabularies or shards."""

Reading = tuple[Unit, list[tuple[str, ...]]]


@dataclass(frozen=True)
class SurveyWork:
    survey: Survey
    readings: list[Reading]
    path: Path

    @classmethod
    def plan(cls, survey: Survey, settings: object, readings: list[Reading], folder: Path) -> "SurveyWork":
        key = digest(VERSION, settings, [(unit.describe(), columns) for unit, columns in readings])
        return cls(survey, readings, folder / f"{key}.json")


@dataclass(frozen=True)
class ShardWork:
    unit: Unit
    vocabs: dict[str, Path]
    folder: Path

    @classmethod
    def plan(cls, unit: Unit, vocabs: Mapping[str, Path], hashes: Mapping[str, str], folder: Path) -> "ShardWork":
        key = digest(VERSION, unit.describe(), [(columns, vocab, hashes[vocab]) for columns, vocab in unit.fields])
        return cls(unit, {vocab: vocabs[vocab] for _, vocab in unit.fields}, folder / key)

    def shard(self, split: str) -> Path:
        return self.folder / f"{split}.arrow"

    @property
    def _report(self) -> Path:
        return self.folder / "report.json"

    @property
    def done(self) -> bool:
        return self._report.exists() and all(self.shard(split).exists() for split in self.unit.splits)

    def counts(self, split: str) -> Counts:
        return Counts(**read_marker(self._report, FORMAT)["splits"][split])

    def write(self) -> None:
        try:
            counts = self._write_shards()
        except BaseException:
            with suppress(OSError):  # empty, unless another job is building the same shards
                self.folder.rmdir()
            raise
        write_marker(self._report, FORMAT, {"splits": {split: c.model_dump() for split, c in counts.items()}})

    def _write_shards(self) -> dict[str, Counts]:
        unit = self.unit
        vocabs = {name: Vocabulary.read(path) for name, path in self.vocabs.items()}
        counts = dict.fromkeys(unit.splits, Counts())
        with ExitStack() as stack:
            writers = {}
            for split in unit.splits:
                file = stack.enter_context(pa.OSFile(str(stack.enter_context(atomic(self.shard(split)))), "wb"))
                schema = unit.encode(Block("", np.arange(0), {}), split, vocabs).schema
                writers[split] = stack.enter_context(pa.ipc.new_file(file, schema))
            for split, block, dropped in unit.select():
                rows = unit.encode(block, split, vocabs)
                writers[split].write_batch(rows)
                tokens = sum(len(rows[stored_name(*field)].values) for field in unit.fields)
                more = Counts(read=len(block) + sum(dropped.values()), kept=len(block), dropped=dropped, tokens=tokens)
                counts[split] = Counts.total([counts[split], more])
        return counts
