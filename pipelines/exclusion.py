"""`exclude`: training rows that share a key with the rows of other files, such as another corpus's test set."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..errors import DataError
from ..settings import digest
from .finding import find_sources
from .readers.base import TEXT, ReadSettings
from .recipe import ExcludeSettings
from .sources import UNNAMED, Block, Wanted, allowing

MOST_KEYS = 2_000_000


@dataclass(frozen=True)
class Exclusion:
    column: str
    pattern: str | None
    keys: frozenset[str] = frozenset()

    @classmethod
    def read(cls, settings: ExcludeSettings) -> "Exclusion":
        empty, keys = cls(settings.column, settings.pattern), set[str]()
        for source in find_sources(settings.files, ReadSettings()):
            column = TEXT if source.format in UNNAMED else settings.column
            for block in allowing(0, [source], source.blocks(Wanted(texts=(column,)))):
                keys.update(filter(None, empty._keys(block.columns[column])))
                if len(keys) > MOST_KEYS:
                    raise DataError(f"the files have more than {MOST_KEYS:,} keys. Name held-out files only.")
        if not keys:
            raise DataError("no row of the files has a key, so nothing would be excluded. Check `files` and `pattern`.")
        return replace(empty, keys=frozenset(keys))

    @cached_property
    def content(self) -> str:
        return digest(self.column, self.pattern, sorted(self.keys))

    def allows(self, block: Block) -> np.ndarray:
        return np.array([key not in self.keys for key in self._keys(block.columns[self.column])], bool)

    def _keys(self, texts: Iterable[str]) -> Iterator[str]:
        """Case and spacing are ignored."""
        if self.pattern is not None:
            texts = (found[0] if found else "" for found in map(re.compile(self.pattern).search, texts))
        return (" ".join(text.casefold().split()) for text in texts)
