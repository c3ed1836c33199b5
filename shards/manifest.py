"""The manifest, which makes vocabularies and shards into one prepared set.

CACHE/vocabs/KEY.json           a tokenizer
CACHE/data/KEY/SPLIT.arrow      the rows that one source gave to a split; report.json, written last, commits them
CACHE/sets/KEY/manifest.json    names the above by paths relative to CACHE; written last of all
CACHE/indexes/, CACHE/hashes/   what makes the next `prepare` quick; no set needs them
"""

import platform
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from ..infra.places import Place, Where
from ..infra.storage import read_marker, write_marker
from ..settings import Settings, digest
from .reader import Rows
from .vocabulary import Vocabulary

FORMAT = 1
MANIFEST, REPORT, PINS = "manifest.json", "report.json", "pins"
DATA, INDEXES, SETS, VOCABS = "data", "indexes", "sets", "vocabs"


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
        return Rows.open(self.cache / shard for shard in self.manifest.corpora[corpus][split].shards)
