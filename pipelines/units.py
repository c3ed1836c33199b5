"""From a corpus's settings to its units: the files are found and hashed, and the filters that span files applied."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from ..errors import DataError
from ..infra.places import Place
from ..shards.manifest import INDEXES
from .duplicates import without_duplicates
from .exclusion import Exclusion
from .finding import Location, find_sources
from .readers.base import ReadSettings
from .recipe import Recipe, RowSettings
from .runner import Runner
from .scans import Piece, scan_sources
from .selection import Unit
from .surveys import LimitSurvey, Reading, SurveyWork

MOST_UNBUNDLED_FILES = 1024
BUNDLE_FILES, BUNDLE_BYTES = 256, 8 * 2**20


def find_units(recipe: Recipe, corpus: str, split: str) -> list[Unit]:
    """One for each source. They can be read, but have no key until they are `hashed`."""
    settings, location = recipe.corpora[corpus], recipe.corpora[corpus].files[split]
    try:
        sources = find_sources(location, settings.only(ReadSettings))
    except DataError as error:
        raise DataError(f"corpora.{corpus}.{split}: {error}") from None
    for place in (place for source in sources for place in source.places if place.is_pipe()):
        raise DataError(f"corpora.{corpus}.{split}: {place} is a pipe, and a corpus is read several times. Save it.")
    try:
        exclusion = Exclusion.read(settings.exclude) if settings.exclude and split == "train" else None
    except DataError as error:
        raise DataError(f"corpora.{corpus}.exclude: {error}") from None
    unit = Unit(
        pieces=(),
        split=split,
        settings=settings.only(RowSettings),
        fields=tuple(sorted(recipe.fields[corpus])),
        image_columns=tuple(sorted(settings.images)),
        held_out=settings.fractions if split == "train" else {},
        group=recipe.group_columns(corpus),
        exclusion=exclusion,
    )
    return [replace(unit, pieces=(Piece(source, (), number),)) for number, source in enumerate(sources)]


def hashed(units: Sequence[Unit], location: Location, cache: Place) -> list[Unit]:
    """The units of a split, with large files cut up and very many small ones bundled."""
    pieces = scan_sources([unit.pieces[0].source for unit in units], repr(location), cache)
    return [replace(units[0], pieces=bundle) for bundle in bundles(pieces, len(units))]


def bundles(pieces: Sequence[Piece], files: int) -> Iterable[tuple[Piece, ...]]:
    return _bundles(pieces) if files > MOST_UNBUNDLED_FILES else [(piece,) for piece in pieces]


def _bundles(pieces: Sequence[Piece]) -> Iterator[tuple[Piece, ...]]:
    """A process can map only so many files. Content decides where a bundle ends, so an edit disturbs one or two."""
    bundle: list[Piece] = []
    for piece in pieces:
        bundle.append(piece)
        chance = max(1 / BUNDLE_FILES, piece.size / BUNDLE_BYTES)
        if int(piece.scans[0].content[:8], 16) < chance * 2**32 or len(bundle) == 8 * BUNDLE_FILES:
            yield tuple(bundle)
            bundle = []
    if bundle:
        yield tuple(bundle)


def filtered(units: list[Unit], limit: int | None, cache: Place, runner: Runner) -> list[Unit]:
    """The training units, each knowing which of its rows are duplicates or beyond the limit."""
    settings = units[0].settings
    if settings.deduplicate:
        units = without_duplicates(units, cache / INDEXES, runner)
    if limit is None:
        return units
    readings = [Reading(unit, []) for unit in units]
    work = SurveyWork.plan(LimitSurvey(limit), [limit, settings.seed], readings, cache / INDEXES)
    runner.survey(f"Choosing {limit:,} rows", [] if work.result.exists() else [work])
    last = int(work.result.read_bytes())
    return [replace(unit, last_priority=last) for unit in units]
