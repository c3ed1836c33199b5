"""The labelled texts or pairs that `probe` is given."""

from collections.abc import Iterator
from typing import Literal, NamedTuple, get_args

import numpy as np
from xxhash import xxh3_64_intdigest

from ..errors import ConfigError, DataError, suggest
from ..infra.places import Where
from ..models.probing import FOLDS, Problem
from ..pipelines.readers.base import LABEL, TEXT
from ..pipelines.sources import UNNAMED, Source, Wanted
from ..pipelines.values import as_text, find_column
from ..trainers.labels import classes_of
from .chunks import sources_of
from .inputs import Reading, input_place, read_settings

PAIR = "text2"
SPLITS = {"train": "train", "all": "train", "dev": "valid", "val": "valid", "valid": "valid", "test": "test"}
MOST_ROWS, MOST_CLASSES = 1_000_000, 1000

Kind = Literal["classes", "scores"]


class ProbeSet(NamedTuple):
    columns: list[list[str]]
    """The texts: one list, or for pairs two."""
    problem: Problem
    unlabelled: int


def read_set(
    data: Where, test: Where | None, *, text: str, pair: str | None, kind: Kind | None, reading: Reading | None
) -> ProbeSet:
    label, rows, splits, unlabelled = read_settings(reading).label or LABEL, [], [], 0
    for split, sources in (_splits(data, reading) | ({"test": sources_of(test, reading)} if test else {})).items():
        before = len(rows)
        for source in sources:
            for found in _rows(source, text, pair, label):
                labelled = [row for row in found if row[2] is not None and (row[0] or row[1])]
                rows += labelled
                unlabelled += len(found) - len(labelled)
                if len(rows) > MOST_ROWS:
                    raise DataError(f"{data} has more than {MOST_ROWS:,} labelled rows. Probe a sample of them.")
        if len(rows) == before:
            raise DataError(f"{sources[0]} has no row with a text and a {label!r}. Name the column: --read label=NAME.")
        splits += [split] * (len(rows) - before)
    firsts, seconds, labels = map(list, zip(*rows, strict=True))
    columns, splits_N = [firsts, seconds] if any(seconds) else [firsts], np.array(splits)
    targets_N, scored = _targets(labels, kind, data)
    folds_N = _folds(columns, splits_N == "train", data)
    if "test" not in splits:
        splits_N[:] = "train"
    return ProbeSet(columns, Problem(targets_N, scored, len(columns) > 1, splits_N, folds_N), unlabelled)


def _splits(data: Where, reading: Reading | None) -> dict[str, list[Source]]:
    """A folder may hold tables or folders called train, dev and test. Anything else is all one set."""
    place, found = input_place(data), dict[str, list[Source]]()
    for child, _ in place.list() if place.is_folder() else ():
        if split := SPLITS.get(child.name.lower().partition(".")[0]):
            sources = [s for s in sources_of(child, reading) if s.format not in UNNAMED or s.label is not None]
            if sources and found.setdefault(split, sources) is not sources:
                raise DataError(f"{data} has two files for its {split} rows. Keep one, or name the files.")
    return found if "train" in found else {"train": sources_of(data, reading)}


def _rows(source: Source, text: str, pair: str | None, label: str) -> Iterator[list[tuple[str, str, str | None]]]:
    first = TEXT if source.format in UNNAMED else text
    for block in source.blocks(Wanted(texts=(first, *filter(None, [pair])), label=label, others=True)):
        if block.bad:
            raise DataError(source.explain(block.bad[0]))
        try:
            seconds = block.columns[pair] if pair else map(as_text, find_column(block.shown, PAIR) or [""] * len(block))
            yield list(zip(block.columns[first], seconds, block.labels, strict=True))
        except ValueError as error:
            raise DataError(f"{source}: {PAIR!r} {error}.") from None


def _targets(labels: list[str], kind: Kind | None, origin: Where) -> tuple[np.ndarray, bool]:
    """Unless `kind` says otherwise, labels are scores if all are numbers and some have a fraction."""
    if kind not in (None, *get_args(Kind)):
        raise ConfigError(f"Unknown kind {kind!r}. {suggest(kind, get_args(Kind))}")
    numbers = {label: _number(label) for label in set(labels)}
    odd, fractions = [label for label, n in numbers.items() if n is None], any(n and n % 1 for n in numbers.values())
    if kind == "scores" or (kind is None and fractions and len(odd) < len(numbers) / 2):
        if odd:
            raise DataError(f"{origin}: the score {min(odd)!r} is not a number. Correct it, or use --kind classes.")
        return np.array([numbers[label] for label in labels], float), True
    spellings = {label: label if odd or fractions else str(int(n or 0)) for label, n in numbers.items()}
    classes = {name: number for number, name in enumerate(classes_of(spellings.values(), origin))}
    if len(classes) > MOST_CLASSES:
        raise DataError(
            f"{origin} has {len(classes):,} labels, and the limit is {MOST_CLASSES:,}. Are they --kind scores?"
        )
    return np.array([classes[spellings[label]] for label in labels]), False


def _number(label: str) -> float | None:
    """Spreadsheets in many languages write a comma for the decimal point."""
    try:
        number = float(label.replace(",", "."))
    except ValueError:
        return None
    return number if np.isfinite(number) else None


def _folds(columns: list[list[str]], training_N: np.ndarray, origin: Where) -> np.ndarray:
    """By a hash of the text, so that the order of the rows does not matter, and repeats cannot test one another."""
    plain = (sorted(" ".join(text.casefold().split()) for text in row) for row in zip(*columns, strict=True))
    hashes_N = np.array([xxh3_64_intdigest("\0".join(row).encode(errors="replace")) for row in plain], np.uint64)
    if len(distinct := np.unique(hashes_N[training_N])) < 2 * FOLDS:
        raise DataError(
            f"{origin} has {len(distinct)} different training texts, and probing needs {2 * FOLDS} or more."
        )
    return np.searchsorted(distinct, hashes_N) % FOLDS
