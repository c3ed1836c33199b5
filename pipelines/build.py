"""From a recipe to a prepared set. Whatever the cache already holds is reused; Beam starts only for the rest."""

import ctypes
import logging
import platform
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache as once
from typing import Any, NamedTuple

from ..errors import DataError
from ..infra.locks import in_use
from ..infra.places import Place
from ..infra.storage import read_marker, write_marker
from ..settings import digest
from ..shards.manifest import (
    DATA,
    FORMAT,
    HASHES,
    INDEXES,
    REPORT,
    SETS,
    VOCABS,
    Counts,
    Manifest,
    Prepared,
    StoredSplit,
)
from .damage import remove_damaged
from .images import ImageStore
from .overlap import TextHashWork
from .recipe import CorpusSettings, Recipe
from .report import SPLITS, Reports, completed, empty_split, gather
from .runner import BeamSettings, Runner
from .selection import Unit
from .units import filtered, find_units, hashed
from .vocabs import store_vocabs
from .work import VERSION
from .writing import ShardWork, StoredVocab, forget_vocabs

log = logging.getLogger(__name__)

Works = Mapping[str, Sequence[ShardWork]]


class Built(NamedTuple):
    prepared: Prepared
    corpora: Reports
    vocab_sizes: dict[str, int]
    built: int
    reused: int


def build(recipe: Recipe, cache: Place, beam: BeamSettings) -> Built:
    found = {c: {split: find_units(recipe, c, split) for split in recipe.corpora[c].files} for c in recipe.corpora}
    check = once(lambda: _check_openings(found))
    if not cache.exists():  # else only before Beam starts, since cached shards have passed it
        check()
    runner = Runner(beam, check)
    with in_use(cache):
        units = {corpus: _keyed(found[corpus], recipe.corpora[corpus], cache, runner) for corpus in recipe.corpora}
        images = {corpus: scan_images(recipe, corpus, cache) for corpus in recipe.corpora}
        vocabs = store_vocabs(recipe.vocabs, [unit for each in units.values() for unit in each], cache / VOCABS, runner)
        works = {c: [ShardWork.plan(unit, vocabs, images[c], cache / DATA) for unit in units[c]] for c in units}
        try:
            return _complete(recipe, vocabs, works, cache, runner)
        finally:
            forget_vocabs()
            _return_freed_memory()


def _return_freed_memory() -> None:
    """glibc keeps what the tokenising threads freed, some hundreds of MB, for as long as training then takes."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def scan_images(recipe: Recipe, corpus: str, cache: Place) -> dict[str, ImageStore]:
    try:
        return {column: ImageStore.scan(place, cache) for column, place in recipe.corpora[corpus].images.items()}
    except DataError as error:
        raise DataError(f"corpora.{corpus}.images: {error}") from None


def _check_openings(found: Mapping[str, Mapping[str, Sequence[Unit]]]) -> None:
    """Read the start of each split, so that most bad input is refused before anything is written."""
    for corpus, splits in found.items():
        for units in splits.values():
            unseen = {*units[0].splits}
            # Asking for a second block takes a small source to its end, where aligned files turn out to differ.
            for number, (split, kept, _) in enumerate(selected for unit in units for selected in unit.select()):
                unseen -= {split} if len(kept) else set()
                if not unseen and number >= len(units[0].splits):
                    break
            for split in filter(unseen.__contains__, units[0].splits):
                raise empty_split(corpus, split, units[0], {})


def _keyed(splits: Mapping[str, list[Unit]], settings: CorpusSettings, cache: Place, runner: Runner) -> list[Unit]:
    training, *others = (hashed(units, settings.files[split], cache) for split, units in splits.items())
    return [*filtered(training, settings.limit, cache, runner), *(unit for units in others for unit in units)]


def _complete(recipe: Recipe, vocabs: Mapping[str, StoredVocab], works: Works, cache: Place, runner: Runner) -> Built:
    shards = {corpus: _shards(found, cache) for corpus, found in works.items()}
    fingerprint = digest(VERSION, recipe.key(), {name: vocab.content for name, vocab in vocabs.items()}, shards)
    report_file = cache / SETS / fingerprint / REPORT

    hashers = {} if report_file.exists() else _overlap_works(recipe, works, cache)
    hashing = [work for found in hashers.values() for work in found]
    unhashed = {id(work.unit): work for work in runner.unfinished(hashing, cache / INDEXES)}
    every = [work for found in works.values() for work in found]
    missing = sorted(_missing(every, recipe, cache, runner), key=lambda work: work.unit.split == "train")
    runner.run("Tokenising", [replace(work, also=unhashed.pop(id(work.unit), None)) for work in missing])
    runner.run("Looking for overlap in", list(unhashed.values()))
    if not report_file.exists():
        sizes = {name: stored.load().size for name, stored in vocabs.items()}
        write_marker(report_file, FORMAT, {"corpora": gather(works, hashers), "vocab_sizes": sizes})
    report = read_marker(report_file, FORMAT)
    corpora = completed(report["corpora"], recipe, works)

    manifest = Manifest(
        recipe=recipe.key(),
        fingerprint=fingerprint,
        vocabs={name: vocab.place.seen_from(cache) for name, vocab in vocabs.items()},
        corpora={
            corpus: {split: _stored(split, corpora[corpus][split], files, works[corpus]) for split, files in s.items()}
            for corpus, s in shards.items()
        },
    )
    built, total = (len({work.shard(s) for work in some for s in work.unit.splits}) for some in (missing, every))
    return Built(Prepared.commit(cache, manifest), corpora, report["vocab_sizes"], built, total - built)


def _missing(works: Sequence[ShardWork], recipe: Recipe, cache: Place, runner: Runner) -> list[ShardWork]:
    missing = runner.unfinished(works, cache / DATA)
    folders = {work.folder for work in missing}
    done = {work.shard(split): work for work in works if work.folder not in folders for split in work.unit.splits}
    damaged = remove_damaged(list(done), cache / HASHES / f"{recipe.key()}.json")
    for shard in damaged:
        log.warning("The shard %s is damaged, and is built again", shard)
    return [*missing, *{shard.parent: done[shard] for shard in damaged}.values()]


def _overlap_works(recipe: Recipe, works: Works, cache: Place) -> dict[str, list[TextHashWork]]:
    used = {corpus: found for corpus, found in works.items() if recipe.fields[corpus]}
    if all(work.unit.splits == ["train"] for found in used.values() for work in found):
        return {}
    return {corpus: [TextHashWork(work.unit, cache / INDEXES) for work in found] for corpus, found in used.items()}


def _shards(works: Sequence[ShardWork], cache: Place) -> dict[str, list[str]]:
    shards = {s: [work.shard(s).seen_from(cache) for work in works if s in work.unit.splits] for s in SPLITS}
    return {split: files for split, files in shards.items() if files}


def _stored(split: str, report: Mapping[str, Any], shards: list[str], works: Sequence[ShardWork]) -> StoredSplit:
    pieces = (piece for work in works if split in work.unit.splits for piece in work.unit.pieces)
    return StoredSplit(
        counts=Counts(**{key: report[key] for key in Counts.model_fields}),
        shards=shards,
        fingerprint=digest([[scan.content for scan in piece.scans] for piece in pieces]),
    )
