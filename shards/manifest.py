"""The manifest, which makes vocabularies and shards into one prepared set.

CACHE/vocabs/KEY.json           a tokenizer
CACHE/data/KEY/SPLIT.arrow      the rows that one source gave to a split; report.json, written last, commits them
CACHE/sets/KEY/manifest.json    names the above by paths relative to CACHE; written last of all
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from ..infra.storage import read_marker, write_marker
from ..settings import Settings
from .reader import Rows
from .vocabulary import Vocabulary

FORMAT = 1
MANIFEST = "manifest.json"


class Counts(Settings):
    """`read` is `kept` plus everything in `dropped`. Tokens are those of kept rows, in every stored column."""

    read: int = 0
    kept: int = 0
    dropped: dict[str, int] = {}  # noqa: RUF012 (pydantic copies defaults)
    tokens: int = 0

    @classmethod
    def total(cls, parts: Iterable["Counts"]) -> "Counts":
        read = kept = tokens = 0
        dropped: Counter[str] = Counter()
        for part in parts:
            read, kept, tokens = read + part.read, kept + part.kept, tokens + part.tokens
            dropped += Counter(part.dropped)
        return cls(read=read, kept=kept, dropped=dropped, tokens=tokens)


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
    folder: Path
    manifest: Manifest

    @classmethod
    def open(cls, folder: Path) -> "Prepared":
        return cls(folder.resolve(), Manifest(**read_marker(folder / MANIFEST, FORMAT)))

    @classmethod
    def commit(cls, cache: Path, manifest: Manifest) -> "Prepared":
        folder = cache / "sets" / manifest.fingerprint
        write_marker(folder / MANIFEST, FORMAT, manifest.model_dump())
        return cls(folder, manifest)

    @property
    def cache(self) -> Path:
        return self.folder.parent.parent

    def vocabularies(self, names: Iterable[str]) -> dict[str, Vocabulary]:
        return {name: Vocabulary.read(self.cache / self.manifest.vocabs[name]) for name in names}

    def has(self, corpus: str, split: str) -> bool:
        return split in self.manifest.corpora[corpus]

    def rows(self, corpus: str, split: str) -> Rows:
        return Rows.open(self.cache / shard for shard in self.manifest.corpora[corpus][split].shards)
