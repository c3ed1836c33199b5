"""From a recipe to a prepared set. Whatever the cache already holds is reused; Beam starts only for the rest."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from ..errors import DataError
from ..infra.storage import sha256
from ..settings import digest
from ..shards.manifest import Counts, Manifest, Prepared, StoredSplit
from .recipe import Recipe
from .selection import Unit
from .sources import find_sources
from .surveys import LimitSurvey, vocab_survey
from .work import VERSION, ShardWork, SurveyWork

log = logging.getLogger(__name__)


class Built(NamedTuple):
    prepared: Prepared
    built: int
    reused: int


def build(recipe: Recipe, cache: Path) -> Built:
    units = {corpus: find_units(recipe, corpus) for corpus in recipe.corpora}
    units = {corpus: apply_limit(found, recipe.corpora[corpus].limit, cache) for corpus, found in units.items()}
    vocabs = _fit_vocabs(recipe, [unit for found in units.values() for unit in found], cache)
    hashes = {name: sha256(path) for name, path in vocabs.items()}
    works = {
        corpus: [ShardWork.plan(u, vocabs, hashes, cache / "data") for u in found] for corpus, found in units.items()
    }

    distinct = {work.folder: work for found in works.values() for work in found}.values()
    missing = [work for work in distinct if not work.done]
    if missing:
        log.info("Tokenising %d of %d sources", len(missing), len(distinct))
        with _root_logger_untouched():
            from .jobs import write_shards

            write_shards(missing)

    corpora = {corpus: _stored_splits(found, cache) for corpus, found in works.items()}
    shards = {corpus: {split: stored.shards for split, stored in splits.items()} for corpus, splits in corpora.items()}
    manifest = Manifest(
        recipe=recipe.key(),
        fingerprint=digest(VERSION, recipe.key(), hashes, shards),
        vocabs={name: path.relative_to(cache).as_posix() for name, path in vocabs.items()},
        corpora=corpora,
    )
    built = sum(len(work.unit.splits) for work in missing)
    return Built(Prepared.commit(cache, manifest), built, sum(len(work.unit.splits) for work in distinct) - built)


def find_units(recipe: Recipe, corpus: str) -> list[Unit]:
    settings, units = recipe.corpora[corpus], []
    for split, location in settings.files.items():
        try:
            sources = find_sources(location)
        except DataError as error:
            raise DataError(f"corpora.{corpus}.{split}: {error}") from None
        units += [
            Unit(
                source=source,
                content=tuple(map(sha256, source.paths)),
                index=index,
                split=split,
                fields=tuple(sorted(recipe.fields[corpus])),
                seed=settings.seed,
                held_out=settings.fractions if split == "train" else {},
                group=recipe.group_columns(corpus),
            )
            for index, source in enumerate(sources)
        ]
    _check_openings(corpus, units)
    return units


def apply_limit(units: list[Unit], limit: int | None, cache: Path) -> list[Unit]:
    if limit is None:
        return units
    readings = [(unit, []) for unit in units if unit.split == "train"]
    work = SurveyWork.plan(LimitSurvey(limit), [limit, units[0].seed], readings, cache / "limits")
    _survey([work])
    last = int(work.path.read_text())
    return [replace(unit, last_priority=last) if unit.split == "train" else unit for unit in units]


def _check_openings(corpus: str, units: Sequence[Unit]) -> None:
    """Read the start of each split, so that most bad input is refused before anything is written."""
    for split in dict.fromkeys(split for unit in units for split in unit.splits):
        giving = [unit for unit in units if split in unit.splits]
        list(islice(giving[0].blocks(), 2))  # a small source is thereby read to its end
        if not any(len(found.kept) for unit in giving for found in unit.select() if found.split == split):
            remedy = (
                "Raise the fraction" if giving[0].split != split else "Add rows that have text in every column used"
            )
            raise DataError(f"corpora.{corpus}.{split} is empty: {giving[0].source} gives it no row. {remedy}.")


def _fit_vocabs(recipe: Recipe, units: Sequence[Unit], cache: Path) -> dict[str, Path]:
    works = {}
    for name, settings in recipe.vocabs.items():
        columns = [(unit, [names for names, vocab in unit.fields if vocab == name]) for unit in units]
        readings = [(unit, names) for unit, names in columns if names and unit.split == "train"]
        works[name] = SurveyWork.plan(vocab_survey(settings), settings.model_dump(), readings, cache / "vocabs")
    if missing := [name for name, work in works.items() if not work.path.exists()]:
        log.info("Fitting vocabularies: %s", ", ".join(missing))
    _survey(list(works.values()))
    return {name: work.path for name, work in works.items()}


def _survey(works: Sequence[SurveyWork]) -> None:
    if missing := [work for work in works if not work.path.exists()]:
        with _root_logger_untouched():
            from .jobs import run_surveys

            run_surveys(missing)


@contextmanager
def _root_logger_untouched() -> Iterator[None]:
    """Finding no handler, Beam would install one in the caller's program and print its start-up notes."""
    handler = logging.NullHandler()
    logging.root.addHandler(handler)
    try:
        yield
    finally:
        logging.root.removeHandler(handler)


def _stored_splits(works: Sequence[ShardWork], cache: Path) -> dict[str, StoredSplit]:
    splits = {}
    for split in ("train", "valid", "test"):
        if giving := [work for work in works if split in work.unit.splits]:
            splits[split] = StoredSplit(
                counts=Counts.total(work.counts(split) for work in giving),
                shards=[work.shard(split).relative_to(cache).as_posix() for work in giving],
                fingerprint=digest([work.unit.content for work in giving]),
            )
    return splits
