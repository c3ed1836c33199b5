"""The report of a prepared set, and the checks that need all of its shards."""

from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any

from ..errors import DataError
from ..infra.threads import IO_THREADS, threaded_map
from .overlap import TextHashWork, count_overlap
from .readers.base import BadRow
from .recipe import Recipe
from .selection import Unit
from .sources import Wanted, check_bad_rows
from .tally import Tally
from .writing import ShardWork

SPLITS = "train", "valid", "test"
Reports = dict[str, dict[str, dict[str, Any]]]
"""By corpus and split."""


def gather(works: Mapping[str, Sequence[ShardWork]], hashed: Mapping[str, list[TextHashWork]]) -> Reports:
    """It names no file, so it holds for the same data anywhere. A bad row has the number of its work in front."""
    overlap, reports = count_overlap(hashed), {}
    for corpus, found in works.items():
        tallies = {split: Tally() for split in SPLITS if any(split in work.unit.splits for work in found)}
        bad: dict[str, list[Any]] = {split: [] for split in tallies}
        for number, stored in enumerate(threaded_map(ShardWork.report, found, IO_THREADS)):
            for split, counters in stored["splits"].items():
                tallies[split].add(counters)
            bad[found[number].unit.split] += [[number, *row] for row in stored["bad"]]
        for split, tally in tallies.items():
            if not tally.counts().kept:
                unit = next(work.unit for work in found if split in work.unit.splits)
                raise empty_split(corpus, split, unit, tally.counts().dropped)
        _check_labelled(corpus, tallies["train"], found[0].unit)
        reports[corpus] = {split: tally.report() | {"bad_rows": bad[split]} for split, tally in tallies.items()}
        for split, report in reports[corpus].items():
            if columns := overlap.get((corpus, split)):
                report["overlap_by_column"] = columns
    return reports


def empty_split(corpus: str, split: str, unit: Unit, dropped: Mapping[str, int]) -> DataError:
    reasons = ", ".join(f"{count:,} {reason.replace('_', ' ')}" for reason, count in dropped.items())
    remedy = "Raise the fraction" if unit.split != split else "Add rows that have text in every column used"
    remedy = "Loosen its filters" if {"too_long", "length_ratio"} & dropped.keys() else remedy
    found = f"{unit.pieces[0].source} gives it no row{f' (dropped: {reasons})' * bool(reasons)}"
    return DataError(f"corpora.{corpus}.{split} is empty: {found}. {remedy}.")


def _check_labelled(corpus: str, tally: Tally, unit: Unit) -> None:
    if (label := unit.settings.label) and not tally.counters["rows"]["labelled"]:
        list(islice(unit.pieces[0].source.blocks(Wanted(texts=(label,))), 1))  # which names the columns that it has
        raise DataError(f"corpora.{corpus}.label: no training row has a value in {label!r}. Name another column.")


def completed(reports: Reports, recipe: Recipe, works: Mapping[str, Sequence[ShardWork]]) -> Reports:
    """With what shards leave open: the names of files, the limit on bad rows, and which column is the source."""
    for corpus, splits in reports.items():
        for report in splits.values():
            report["bad_rows"] = _located(report["bad_rows"], works[corpus])
            if columns := report.get("overlap_by_column"):
                report["overlap"] = columns["+".join(recipe.source_columns(corpus))]
    return reports


def _located(stored: Sequence[Any], works: Sequence[ShardWork]) -> list[dict[str, Any]]:
    found = [works[number].unit.locate(BadRow(*row)) for number, *row in stored]
    check_bad_rows(works[0].unit.settings.max_bad_rows, found)
    return [{"file": str(source.places[row.side]), "line": row.line, "problem": row.problem} for source, row in found]
