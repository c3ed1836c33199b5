"""The manifest, which makes vocabularies and shards into one prepared set.

CACHE/vocabs/KEY.json           a tokenizer
CACHE/data/KEY/SPLIT.arrow      the rows that one source gave to a split; report.json commits them, with checksums
CACHE/sets/KEY/manifest.json    names the above by paths relative to CACHE; written last of all
CACHE/indexes/, CACHE/hashes/   what makes the next `prepare` quick; no set needs them
"""

import platform
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from ..infra import copies
from ..infra.places import Place, Where
from ..infra.storage import read_marker, write_marker
from ..infra.threads import IO_THREADS, threaded_map
from ..settings import Settings, digest
from .paging import Shard
from .reader import Rows
from .vocabulary import Vocabulary

FORMAT = 1
MANIFEST, REPORT, PINS = "manifest.json", "report.json", "pins"
DATA, HASHES, INDEXES, SETS, VOCABS = "data", "hashes", "indexes", "sets", "vocabs"


class Counts(Settings):
    """`read` is `kept` plus everything in `dropped`. Tokens are those of kept rows, in every stored column."""

    read: int = 0
    kept: int = 0
    dropped: dict[str, int] = {}  # noqa: RUF012 (pydantic copies defaults)
    tokens: int = 0


class StoredSplit(Settings):
    counts: Counts
    shards: list[str]
    fingerprint: str
    """A hash of the content of the split's source files."""


class Manifest(Settings):
    recipe: str
    """A hash of the settings that made the set."""
    fingerprint: str
    """A hash of those settings and of the content of the data. Neither hash depends on where files are."""
    vocabs: dict[str, str]
    corpora: dict[str, dict[str, StoredSplit]]


@dataclass(frozen=True)
class Prepared:
    folder: Place
    manifest: Manifest
    trusted: bool = False
    """Set for workers, since the driver has just verified the shards on the disk that they share."""

    @classmethod
    def open(cls, folder: Where) -> "Prepared":
        place = Place.of(folder).resolve()
        return cls(place, Manifest(**read_marker(place / MANIFEST, FORMAT)))

    @classmethod
    def commit(cls, cache: Place, manifest: Manifest) -> "Prepared":
        folder = cache / SETS / manifest.fingerprint
        write_marker(folder / MANIFEST, FORMAT, manifest.model_dump())
        return cls(folder, manifest)

    @property
    def cache(self) -> Place:
        return self.folder.parent.parent

    def pin(self, run: Place) -> None:
        """Tell `clean` of a run that is under another `output`."""
        with suppress(OSError):  # whoever cannot write here cannot clean here
            write_marker(
                self.folder / PINS / f"{digest(str(run))}.json", FORMAT, {"run": str(run), "host": platform.node()}
            )

    def vocabularies(self, names: Iterable[str]) -> dict[str, Vocabulary]:
        return {name: Vocabulary.read(self.cache / self.manifest.vocabs[name]) for name in names}

    def has(self, corpus: str, split: str) -> bool:
        return split in self.manifest.corpora[corpus]

    def rows(self, corpus: str, split: str) -> Rows:
        """Remote shards are copied to this machine: whole if the set fits, else the training ones as thin copies."""
        names, local = self.manifest.corpora[corpus][split].shards, self.cache.is_local
        if local and self.trusted:
            return Rows.open((self.cache / name, None) for name in names)
        shards = [self._shards[name] for name in names]
        if local or split != "train" or sum(shard.size for shard in self._shards.values()) <= copies.limit():
            return Rows.open((shard.place, shard.checksum) for shard in shards)
        return Rows.paged(shards)

    @cached_property
    def _shards(self) -> dict[str, Shard]:
        names = [name for splits in self.manifest.corpora.values() for s in splits.values() for name in s.shards]
        return dict(zip(names, threaded_map(stored_shard, (self.cache / n for n in names), IO_THREADS), strict=True))


def stored_shard(place: Place) -> Shard:
    if found := read_marker(place.parent / REPORT, FORMAT).get("files", {}).get(place.name):
        return Shard(place, *found)
    return Shard(place, place.info().size or 0, None)
