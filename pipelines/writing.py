"""Writing one unit's shards."""

import threading
from collections.abc import Mapping
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from ..infra.places import Place
from ..infra.storage import read_marker, write_marker
from ..infra.threads import threaded_map
from ..settings import digest
from ..shards.manifest import FORMAT, REPORT
from ..shards.schema import stored_name
from ..shards.vocabulary import Vocabulary
from .encoding import Encoder
from .images import ImageStore
from .overlap import TextHashWork
from .readers.base import BadRow
from .selection import Unit
from .sources import Source, check_bad_rows
from .tally import Tally
from .work import VERSION, arrow_file


class StoredVocab(NamedTuple):
    place: Place
    content: str

    def load(self) -> Vocabulary:
        """A worker keeps a vocabulary, and the words that it has seen, from one shard to the next."""
        with _loading:
            return _load(self)


@lru_cache(maxsize=8)
def _load(stored: StoredVocab) -> Vocabulary:
    return Vocabulary.read(stored.place)


_loading = threading.Lock()
forget_vocabs = _load.cache_clear


@dataclass(frozen=True)
class ShardWork:
    unit: Unit
    vocabs: dict[str, StoredVocab]
    images: dict[str, ImageStore]
    folder: Place
    also: TextHashWork | None = None
    """Done in the same pass."""

    @classmethod
    def plan(
        cls, unit: Unit, vocabs: Mapping[str, StoredVocab], images: dict[str, ImageStore], folder: Place
    ) -> "ShardWork":
        settings = unit.settings
        key = digest(
            VERSION,
            unit.describe(),
            [(columns, vocab, vocabs[vocab].content) for columns, vocab in unit.fields],
            {name: (store.content, settings.image_size) for name, store in images.items()},
            [settings.max_tokens, settings.max_length_ratio] if unit.split == "train" else None,
        )
        return cls(unit, {vocab: vocabs[vocab] for _, vocab in unit.fields}, images, folder / key)

    def shard(self, split: str) -> Place:
        return self.folder / f"{split}.arrow"

    @property
    def results(self) -> list[Place]:
        return [*map(self.shard, self.unit.splits), self.folder / REPORT]

    def report(self) -> dict[str, Any]:
        """`splits` has each one's tally, `bad` the bad rows, and `files` each shard's size and checksum."""
        return read_marker(self.folder / REPORT, FORMAT)

    def run(self) -> None:
        try:
            report = self._write_shards()
        except BaseException:
            if self.folder.is_local:
                with suppress(OSError):  # empty, unless another job is building the same shards
                    Path(self.folder).rmdir()
            raise
        write_marker(self.folder / REPORT, FORMAT, report)

    def _write_shards(self) -> dict[str, Any]:
        unit = self.unit
        vocabs = {name: stored.load() for name, stored in self.vocabs.items()}
        encoder, tallies = Encoder(unit, vocabs, self.images), {split: Tally() for split in unit.splits}
        unknown_ids = {stored_name(columns, vocab): vocabs[vocab].unknown for columns, vocab in unit.fields}
        bad: list[tuple[Source, BadRow]] = []
        files: dict[str, tuple[int, str]] = {}
        with ExitStack() as stack:
            writers = {s: stack.enter_context(arrow_file(self.shard(s), encoder.schema(s), files)) for s in unit.splits}
            rows = stack.enter_context(closing(self.also.passing(encoder.select()))) if self.also else encoder.select()
            for encoded in threaded_map(encoder.encode, rows, 1):  # reads on while a block is encoded
                if len(encoded.rows):
                    writers[encoded.split].write_batch(encoded.rows)
                tallies[encoded.split].count(encoded, unknown_ids)
                bad += map(unit.locate, encoded.bad)
                check_bad_rows(unit.settings.max_bad_rows, bad)
        splits = {split: tally.counters for split, tally in tallies.items()}
        return {"splits": splits, "bad": [row for _, row in bad], "files": files}
