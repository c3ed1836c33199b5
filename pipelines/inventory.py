"""Which files a recipe reads now, and what they hold. Nothing is tokenised for this."""

from typing import NamedTuple

from ..infra.places import Place
from ..infra.storage import checksum
from ..settings import digest
from .build import scan_images
from .recipe import Recipe, VocabSettings
from .units import find_units, hashed

Files = dict[str, dict[str, dict[str, str]]]
"""By corpus and split, each file's hash."""


class Inventory(NamedTuple):
    files: Files
    fingerprint: str
    """Of all the content that decides the shards, wherever it lies."""

    @classmethod
    def take(cls, recipe: Recipe, cache: Place) -> "Inventory":
        files: Files = {corpus: {} for corpus in recipe.corpora}
        described: list[object] = [{name: vocab_key(vocab) for name, vocab in recipe.vocabs.items()}]
        for corpus, settings in recipe.corpora.items():
            described.append({column: store.content for column, store in scan_images(recipe, corpus, cache).items()})
            for split, location in settings.files.items():
                units, spans = hashed(find_units(recipe, corpus, split), location, cache), dict[str, list[str]]()
                for scan in (scan for unit in units for piece in unit.pieces for scan in piece.scans):
                    spans.setdefault(str(scan.place), []).append(scan.content)
                files[corpus][split] = {file: digest(contents) for file, contents in spans.items()}
                described.append([unit.describe() for unit in units])
        return cls(files, digest(described))

    def new_since(self, before: Files) -> list[str]:
        """A file that has only moved is not new, and one that was edited is."""
        known = {content for splits in before.values() for found in splits.values() for content in found.values()}
        listed = (found.items() for splits in self.files.values() for found in splits.values())
        return sorted({file for found in listed for file, content in found if content not in known})


def vocab_key(settings: VocabSettings) -> str:
    """Of the settings, and of the files that they name."""
    files = [value for _, value in settings if isinstance(value, Place)]
    files = [file / "tokenizer.json" if file.is_folder() else file for file in files]
    return digest(settings.describe(), [checksum(file) if file.exists() else None for file in files])
