"""`word_vectors`: tables and tasks that start from a word2vec file."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from itertools import islice

import numpy as np
from safetensors.numpy import save

from ..errors import ConfigError, DataError
from ..infra.places import Place
from ..infra.storage import atomic, checksum
from ..models.settings.paragraph import ParagraphVectorTask
from ..models.settings.parts import TextPart
from ..models.settings.tasks import Parts, TaskSettings
from ..pipelines.readers.word_vectors import read_word_vectors
from ..shards.manifest import Prepared
from ..shards.vocabulary import Vocabulary

log = logging.getLogger(__name__)

WORDS_AT_ONCE = 8192


@dataclass(frozen=True)
class WordFile:
    place: Place
    content: str
    vocab: str


def find_word_files(parts: Parts, tasks: Mapping[str, TaskSettings], base: Place) -> dict[str, WordFile]:
    """By owner. Each file's first vector is checked against the width of what it is to start."""
    wanted = [
        (f"parts.{name}", f"tables.{part.tables(name)[0]}", part, "embedding_width", part.table_width)
        for name, part in parts.items()
        if isinstance(part, TextPart)
    ]
    wanted += [
        (f"tasks.{name}", f"tasks.{name}", task, "dimensions", task.dimensions)
        for name, task in tasks.items()
        if isinstance(task, ParagraphVectorTask)
    ]
    found, content = {}, cache(checksum)
    for key, owner, settings, width_key, width in wanted:
        if settings.word_vectors is None:
            continue
        key = f"tasks.{key.split('.')[1]}" if key.count(".") > 1 else key  # a private part
        if getattr(settings, "init_from", None):
            raise ConfigError(f"{key}: word_vectors and init_from both say where its words start. Keep one.")
        try:
            _, first = next(read_word_vectors(place := Place.of(settings.word_vectors, base)))
            file = WordFile(place, content(place), settings.vocab)
        except (DataError, OSError) as error:
            raise ConfigError(f"{key}.word_vectors: {error}") from None
        if len(first) != width:
            raise ConfigError(f"{key}.word_vectors has vectors of {len(first)} numbers. Set {width_key} to that.")
        if found.setdefault(owner, file) != file:
            raise ConfigError(f"{key}.word_vectors: its table would start from two files. Keep one.")
    return found


def single_tokens(place: Place, vocab: Vocabulary) -> Iterator[tuple[str, int, np.ndarray]]:
    """The file's words that are one token of the vocabulary, perhaps the unknown one, with their ids and vectors."""
    entries = read_word_vectors(place)
    while block := list(islice(entries, WORDS_AT_ONCE)):
        encoded = vocab.encode([word.encode(errors="replace").decode() for word, _ in block]).to_pylist()
        yield from ((word, ids[0], vector) for (word, vector), ids in zip(block, encoded, strict=True) if len(ids) == 1)


def store_word_vectors(files: Mapping[str, WordFile], prepared: Prepared, output: Place) -> None:
    """Keep the vectors that the vocabularies need, scaled by one factor to a mean length of 1, as fresh ones have."""
    tensors = {}
    for owner, file in files.items():
        if file.vocab not in prepared.manifest.vocabs:  # of a part that no task uses
            continue
        vocab, rows = prepared.vocabularies([file.vocab])[file.vocab], {}
        for _, number, vector in single_tokens(file.place, vocab):
            if number != vocab.unknown and vector.any():
                rows.setdefault(number, vector)  # files list the commoner spelling first
        if not rows:
            raise DataError(f"{file.place} has no word of the vocabulary {file.vocab!r}. Check its language and case.")
        log.info("%s: %d of %d tokens start from %s", owner, len(rows), vocab.size, file.place.name)
        vectors_ND = np.stack(list(rows.values()))
        tensors[f"{owner}/ids"] = np.array(list(rows), np.int64)
        tensors[f"{owner}/vectors"] = vectors_ND / np.linalg.norm(vectors_ND, axis=1).mean()
    with atomic(output) as temporary:
        temporary.write_bytes(save(tensors))
